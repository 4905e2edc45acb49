"""Erasing, retention, and the memory inside the store."""

import asyncio
import shutil
from pathlib import Path

import pytest

from conceptserve import Client, ConceptServeError
from conceptserve_cli._demo import DEMO_BUNDLE
from conceptserve_runtime._decision import Engine, unpack_state
from conceptserve_server._cases import Database, _erasing
from conceptserve_server._cases._rows import now
from tests.support.digits import CLEAN
from tests.support.servers import server_in_loop, server_process, wait_until

RELEASED = Path(__file__).parents[2] / "formats/v1"
PATIENT, DAY = "Mrs Erasmus, born 1950", 86_400_000_000


@pytest.fixture(scope="module")
def demo():
    return Engine(DEMO_BUNDLE)


def test_nothing_of_an_erased_patient_is_left_in_the_files(tmp_path, run_command):
    url = f"sqlite:///{tmp_path}/cases.db"

    def on_disk():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    with server_process("--cases", url) as server, Client(server.address) as client:
        hers = [client.predict(each, case_id=PATIENT) for each in CLEAN[:2]]
        client.predict(CLEAN[0])
        client.confirm(hers[0], corrections={"first": "9"})
        client.remember(hers[0], {"first": "9"})
        # Enough to split the pages that hold her.
        for at in range(10):
            client.predict_batch(CLEAN[2:], case_id=f"Mrs {chr(65 + at)} of another family")
        encoded = unpack_state(hers[0].state)
        traces = [
            PATIENT.encode(),
            encoded.input_digest.encode(),
            CLEAN[0][60:120],
            CLEAN[1][60:120],
        ]
        traces.append(encoded.outputs["embedding"].tobytes()[:64])
        assert all(trace in on_disk() for trace in traces)
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}

        erased = run_command("cases", "erase", "--cases", url, PATIENT)
        assert erased.out == "Erased 3 cases and 1 entries of the memory.\n"
        assert not any(trace in on_disk() for trace in traces)
        assert len(client.list_cases()) == 380
        again = run_command("cases", "erase", "--cases", url, PATIENT)
        assert (again.code, "nothing under the case id" in again.err) == (1, True)


def test_replicas_share_the_memory_and_what_is_erased_from_it(demo, cases_url):
    async def scenario():
        async with (
            server_in_loop(demo, cases=cases_url, memory_similarity=0.999) as (one, _),
            server_in_loop(demo, cases=cases_url, memory_similarity=0.999) as (other, _),
        ):

            async def recalled(answer):
                entries = (await other.intervene(answer, {}, recall=True)).recalled
                return [entry.corrections for entry in entries]

            hers, his = await one.predict(CLEAN[0], case_id=PATIENT), await one.predict(CLEAN[1])
            assert await recalled(hers) == []
            for digit in "89":
                await one.remember(hers, {"first": digit})
                assert await recalled(hers) == [{"first": digit}]
            entry = await one.remember(his, {"second": "1"})
            kept = await one.confirm(his)

            assert await one.erase_case(PATIENT) == 1
            assert (await recalled(hers), await recalled(his)) == ([], [{"second": "1"}])
            assert (await other.list_memory(), await other.list_cases()) == ([entry], [kept])
            await other.forget(entry.id)
            with pytest.raises(ConceptServeError, match="has no entry"):
                await one.forget(entry.id)
            assert (await other.erase_case(kept.key), await one.list_cases()) == (1, [])

    asyncio.run(scenario())


def test_a_released_memory_file_moves_into_the_store_once(cases_url, tmp_path):
    file, engine = (
        Path(shutil.copy(RELEASED / "memory.sqlite", tmp_path)),
        Engine(RELEASED / "bundle"),
    )

    async def scenario():
        async with server_in_loop(engine, memory=file) as (client, _):
            (in_file,) = await client.list_memory()
        async with server_in_loop(engine, memory=file, cases=cases_url) as (client, _):
            assert await client.list_memory() == [in_file]
            answer = await client.intervene((RELEASED / "state.bin").read_bytes(), {}, recall=True)
            assert [entry.id for entry in answer.recalled] == [in_file.id]
            await client.forget(in_file.id)
        async with server_in_loop(engine, memory=file, cases=cases_url) as (client, _):
            assert await client.list_memory() == []

    asyncio.run(scenario())
    assert file.read_bytes() == (RELEASED / "memory.sqlite").read_bytes()


def test_open_cases_expire_first_and_then_all(demo, cases_url, monkeypatch):
    async def scenario():
        async with server_in_loop(demo, cases=cases_url) as (client, _):
            confirmed, _ = await client.predict_batch(CLEAN[:2], case_id=PATIENT)
            await client.confirm(confirmed)
            await client.remember(confirmed, {"first": "9"})
            database, left = Database(cases_url, create=False), []
            for age, retention in ((29, 90), (31, 90), (91, None), (91, 90)):
                monkeypatch.setattr(_erasing, "now", lambda age=age: now() + age * DAY)
                _erasing.expire(database, retention, 30)
                statuses = sorted(case.status for case in await client.list_cases())
                left.append((statuses, len(await client.list_memory())))
            database.close()
            return left

    only_confirmed = (["confirmed"], 1)
    both = (["confirmed", "open"], 1)
    assert asyncio.run(scenario()) == [both, only_confirmed, only_confirmed, ([], 0)]


def test_the_server_removes_what_is_too_old(tmp_path):
    settings = {"cases": tmp_path / "cases.db", "case_retention_days": 0.5 / 86_400}
    with server_process(**settings) as server, Client(server.address) as client:
        client.predict(CLEAN[0], case_id=PATIENT)
        wait_until(lambda: server.metric("conceptserve_cases_total", event="expired"))
        assert client.list_cases() == []
        assert not any(CLEAN[0][60:120] in path.read_bytes() for path in tmp_path.iterdir())
