"""A case store of the second revision, and the audit log of its server. Never regenerate them."""

import asyncio
import shutil
from pathlib import Path

import numpy as np
import pytest
from alembic.script import ScriptDirectory
from PIL import Image

from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import Recording, read_channels
from conceptserve_server._cases._database import _MIGRATIONS
from conceptserve_server._cases._tables import REVISIONS
from tests.support.servers import server_in_loop

FIRST, SAMPLES = Path(__file__).parent / "v1", Path(__file__).parent / "cases-v2"


@pytest.fixture
def store(tmp_path):
    return str(shutil.copy(SAMPLES / "cases.db", tmp_path))


def test_a_server_without_their_models_goes_on_from_its_cases(store):
    async def scenario():
        async with server_in_loop(Engine(FIRST / "bundle"), cases=store) as (client, _):
            number, several, text, *others = await client.list_cases()
            low, high = number.prediction.interval
            assert low < number.prediction.value < high
            assert number.prediction.concepts["pressure"] == 71
            assert several.prediction.labels[0] == "cyst"
            assert (text.prediction.truncated, len(others)) == (True, 2)
            same = await client.confirm(number, "12.50", {"pressure": 71})
            assert (same.status, same.confirmation.number) == ("confirmed", 1)

    asyncio.run(scenario())
    assert ScriptDirectory(str(_MIGRATIONS)).get_current_head() == REVISIONS[-1]


def test_it_exports(store, run_command, tmp_path):
    def exported(model):
        out = tmp_path / model
        run_command("cases", "export", "--cases", store, "--model", model, "--out", out)
        return (out / "labels.csv").read_text("utf-8").partition("\n")[2].strip()

    assert exported("number") == "12.5,Zoë number,0.9,0.1,0.3,,,71"
    assert exported("multi-label") == "cyst;scar,Zoë multi-label,0.9,0.1,0.3,yes,,"
    assert exported("text") == f'"\'=café 😷\n{"fever " * 40}",ill,Zoë text,yes,'
    header = tmp_path / "signal" / exported("signal").partition(",")[0]
    assert [len(each.values) for each in read_channels(Recording.read(header))] == [400] * 3
    picture, *cells = exported("image-row").split(",")
    assert cells == ["well", "Zoë image-row", "", "east", "no", ""]
    assert np.array(Image.open(tmp_path / "image-row" / picture)).ravel().tolist() == [*range(16)]


def test_its_log_exports_a_measured_value(run_command):
    exported = run_command("audit", "export", SAMPLES / "audit.jsonl", "--model", "number")
    assert exported.out.splitlines()[1].endswith(",Zoë number,71")
