"""A case store of the first migration, and the audit log of its server. Never regenerate them."""

import asyncio
import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from PIL import Image

from conceptserve_runtime._decision import Engine
from conceptserve_server._cases import Database
from conceptserve_server._cases._database import VERSION_TABLE
from conceptserve_server._cases._tables import metadata
from conceptserve_server._stores import read_verified
from tests.support.servers import server_in_loop

FIRST, SAMPLES = Path(__file__).parent / "v1", Path(__file__).parent / "cases-v1"
EXPECTED = json.loads((FIRST / "expected.json").read_text())


@pytest.fixture
def store(tmp_path):
    return str(shutil.copy(SAMPLES / "cases.db", tmp_path))


def test_a_server_goes_on_from_its_cases_and_its_memory(store):
    async def scenario():
        settings = {"cases": store, "open_case_retention_days": 100_000}
        async with server_in_loop(Engine(FIRST / "bundle"), **settings) as (client, _):
            cases = await client.list_cases()
            assert [each.status for each in cases] == ["disputed", "confirmed", "confirmed", "open"]
            case = await client.get_case(cases[0].key)
            said = case.confirmation
            assert (case.case_id, said.reviewer, said.label) == ("Ward 3/é", "ann", "well")
            assert [(each.reviewer, each.label) for each in case.dissents] == [("bob", "ill")]
            assert case.prediction.concepts == pytest.approx(EXPECTED["concepts"], abs=1e-4)

            again = await client.intervene(case.prediction, {}, recall=True)
            assert again.recalled[0].corrections == {"fever": False}
            settled = await client.confirm(again, "well", {"fever": "no"}, replaces=1)
            assert (settled.key, settled.status) == (case.key, "confirmed")

    asyncio.run(scenario())


def test_it_exports_and_reports(store, run_command, tmp_path):
    for model in ("ward", "digits"):
        run_command(
            "cases", "export", "--cases", store, "--model", model, "--out", tmp_path / model
        )
    table = (tmp_path / "ward/labels.csv").read_text("utf-8").splitlines()
    assert table == ["label,subject,temperature,coughs,fever,cough", "well,Ward 3/é,0.6,0.9,no,"]
    pictures = [np.array(Image.open(each)) for each in (tmp_path / "digits/images").iterdir()]
    assert [each.ravel().tolist() == list(range(256)) for each in pictures].count(True) == 1
    report = json.loads(run_command("cases", "shadow", "--cases", store, "--json").out)
    assert (report["version"], report["agreement"], report["confirmed"]) == ("2", 1, 1)


def test_its_migrations_lead_to_todays_tables(store):
    with closing(Database(store, create=False)) as database, database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_a_log_with_answers_and_confirmations_opens(run_command):
    records = list(read_verified(SAMPLES / "audit.jsonl", None))
    assert [each["event"] for each in records[1:4]] == ["predict", "intervene", "confirm"]
    assert records[1]["answer"]["concepts"] == pytest.approx(EXPECTED["concepts"], abs=1e-4)
    assert records[2]["answer"]["decision"] == records[2]["label_after"]

    exported = run_command("audit", "export", SAMPLES / "audit.jsonl", "--model", "ward")
    assert exported.out.splitlines()[1].endswith(",Ward 3/é,no")
