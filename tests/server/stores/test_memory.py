import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import grpc
import numpy as np
import pytest

from conceptserve import CANNOT_JUDGE, Client, ConceptServeError
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1.concept_service_pb2_grpc import ConceptServiceStub
from conceptserve_runtime import ConceptError
from conceptserve_runtime._decision._state import Encoded
from conceptserve_server._stores._memory import Memory
from tests.support.digits import CLEAN, ROWS
from tests.support.servers import server_process

SAID = {"first": "7", "second": CANNOT_JUDGE, "third::1": False, "third::2": 0.25}
INPUT = Encoded("cells", "id", "", "digest", {"embedding": np.array([0.6, 0.8], np.float32)})


def test_corrections_are_suggested_for_a_similar_input_and_not_applied(guarded_client):
    entry = guarded_client.remember(guarded_client.predict(CLEAN[0]), SAID)
    similar = ROWS[0].pixels // 8 * 8
    answer = guarded_client.predict(similar, recall=True)

    assert [(each.id, each.corrections) for each in answer.recalled] == [(entry.id, SAID)]
    assert 0.9 < answer.recalled[0].similarity < 1
    assert answer.concepts == guarded_client.predict(similar).concepts
    assert not guarded_client.predict(similar).recalled
    assert not guarded_client.predict(CLEAN[1], recall=True).recalled


def test_remembering_an_input_again_replaces_its_entry(guarded_client):
    first = guarded_client.predict(CLEAN[0])
    for said in (SAID, {"first": "2"}):
        entry = guarded_client.remember(first, said)
        (recalled,) = guarded_client.intervene(first, {}, recall=True).recalled
        assert recalled.corrections == said
    assert guarded_client.list_memory() == [entry]


@pytest.mark.parametrize("said", [{}, {"fourth": "1"}])
def test_what_cannot_be_applied_is_not_remembered(guarded_client, said):
    with pytest.raises(ConceptServeError):
        guarded_client.remember(guarded_client.predict(CLEAN[0]), said)
    assert guarded_client.list_memory() == []


def test_entries_are_listed_in_pages_and_deleted(guarded_server, guarded_client, run_command):
    ids = [
        guarded_client.remember(each, SAID).id for each in guarded_client.predict_batch(CLEAN[:3])
    ]
    with grpc.insecure_channel(guarded_server.address) as channel:
        listing = ConceptServiceStub(channel).ListMemoryEntries
        first = listing(pb.ListMemoryEntriesRequest(page_size=2))
        last = listing(pb.ListMemoryEntriesRequest(page_token=first.next_page_token))
    assert [[entry.id for entry in page.entries] for page in (first, last)] == [ids[:2], ids[2:]]

    address = ("--address", guarded_server.address)
    assert run_command("memory", "delete", ids[1], *address).code == 0
    assert "has no entry" in run_command("memory", "delete", ids[1], *address).err
    lines = run_command("memory", "list", "--json", *address).out.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids[::2]
    assert "first=7" in run_command("memory", "list", *address).out


@pytest.mark.slow
def test_what_was_acknowledged_survives_kill_9(tmp_path):
    with server_process(memory=tmp_path / "m.db") as server, Client(server.address) as client:
        entries = [client.remember(each, SAID) for each in client.predict_batch(CLEAN[:5])]
        server.process.kill()
    with server_process(memory=tmp_path / "m.db") as server, Client(server.address) as client:
        assert client.list_memory() == entries
        assert client.predict(CLEAN[4], recall=True).recalled[0].id == entries[4].id


def test_workers_see_each_others_changes_and_models_only_their_own(tmp_path):
    path = tmp_path / "m.db"
    with closing(Memory(path)) as one, closing(Memory(path)) as other:
        assert other.recall(INPUT, 1) == []
        entry = one.remember(INPUT, {"a rare name": True})
        assert [each.id for each in other.recall(INPUT, 1)] == [entry.id]
        assert other.recall(replace(INPUT, model_id="retrained"), -1) == []
        one.forget(entry.id)
        assert other.recall(INPUT, -1) == []
    assert b"a rare name" not in path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0


def test_a_file_that_is_not_our_memory_is_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("Some notes that are not a database.")
    Memory(tmp_path / "newer").close()
    for name, change in [("foreign", "CREATE TABLE t (a)"), ("newer", "PRAGMA user_version = 2")]:
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(change)
    for name, words in [("text", "not a database"), ("foreign", "another"), ("newer", "release")]:
        content = (tmp_path / name).read_bytes()
        with pytest.raises(ConceptError, match=words):
            Memory(tmp_path / name)
        assert (tmp_path / name).read_bytes() == content


def test_no_other_file_gives_out_the_same_id(tmp_path):
    """As with another replica, a new file, or a backup that was restored."""
    ids = []
    for name in ("first", "second"):
        with closing(Memory(tmp_path / name)) as memory:
            ids.append(memory.remember(INPUT, SAID).id)
            if name == "second":
                with pytest.raises(ConceptError, match="has no entry"):
                    memory.forget(ids[0])
    assert ids[0] < ids[1] < 2**53  # JavaScript's numbers hold it exactly.


def test_ids_rise_though_the_clock_goes_back(tmp_path, monkeypatch):
    with closing(Memory(tmp_path / "m.db")) as memory:
        memory.forget(gone := memory.remember(INPUT, SAID).id)
        monkeypatch.setattr("time.time_ns", lambda: 0)
        assert memory.remember(INPUT, SAID).id == gone + 1


def test_a_locked_memory_is_a_retryable_error_and_holds_up_nothing_else(tmp_path):
    with (
        server_process(memory=tmp_path / "m.db", stall_seconds=0.3) as server,
        Client(server.address, retries=0) as client,
        closing(sqlite3.connect(tmp_path / "m.db")) as other,
    ):
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(ConceptServeError) as raised:
            client.list_memory()
        assert client.predict(CLEAN[0], suggest=True).suggestions
    assert (raised.value.reason, raised.value.retry_delay) == ("MEMORY_BUSY", 1)
