"""Servers that are killed, and databases that are down, locked or not ours."""

import itertools
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from conceptserve import Client, ConceptServeError
from conceptserve_runtime import ConceptError
from conceptserve_server._cases import Database
from tests.support.bundles import SCHEMA, picture
from tests.support.databases import PASSWORD
from tests.support.digits import CLEAN
from tests.support.servers import server_process, wait_until


def label_of(number):
    return SCHEMA.classes[number % 3]


@pytest.mark.slow
def test_two_replicas_give_one_export_through_kill_9(image_bundle, cases_url, export):
    acknowledged, failed_over, numbers = set(), [], itertools.count()
    with (
        server_process(image_bundle, "--cases", cases_url) as doomed,
        server_process(image_bundle, "--cases", cases_url) as survivor,
        Client(doomed.address, retries=0) as one,
        Client(survivor.address, retries=0) as other,
    ):

        def anywhere(first_choice, call):
            try:
                return call(first_choice)
            except ConceptServeError as error:
                if first_choice is other or error.code.name != "UNAVAILABLE":
                    raise
                failed_over.append(error)
                return call(other)

        def review(number):
            if number > 100:  # Or the rest could all overtake the review that kills.
                doomed.process.wait(60)
            answering, confirming = (one, other) if number % 2 else (other, one)
            first = anywhere(answering, lambda c: c.predict(picture(number), case_id=f"P{number}"))
            anywhere(confirming, lambda c: c.confirm(first, label_of(number)))
            acknowledged.add(number)
            if number == 60:
                doomed.process.kill()

        with ThreadPoolExecutor(6) as reviewers:
            list(reviewers.map(review, itertools.islice(numbers, 120)))
        survivor.process.kill()

    out, rows = export(cases_url)
    assert failed_over
    assert len(rows) == len(acknowledged) == 120
    found = {row["subject"]: (row["label"], (out / row["image"]).read_bytes()) for row in rows}
    assert found == {f"P{number}": (label_of(number), picture(number)) for number in range(120)}


@pytest.mark.slow
def test_answers_go_on_while_postgresql_is_down(postgres, postgres_url, export):
    with (
        server_process("--cases", postgres_url) as server,
        Client(server.address, retries=0) as client,
    ):
        client.confirm(client.predict(CLEAN[0], case_id="before"))
        with postgres.stopped():
            during = client.predict(CLEAN[1], case_id="during")
            corrected = client.intervene(during, {"first": "9"}, recall=True)
            assert corrected.concepts["first::9"] == 1
            with pytest.raises(ConceptServeError, match="case store cannot be used") as raised:
                client.confirm(corrected)
            assert (raised.value.reason, raised.value.retry_delay) == (
                "CASE_STORE_UNAVAILABLE",
                0.5,
            )
            assert server.is_ready()
            assert server.metric("conceptserve_case_store_behind") == 1
        wait_until(lambda: not server.metric("conceptserve_case_store_behind"))
        client.confirm(corrected)
        assert PASSWORD not in server.log + raised.value.message
    rows = export(postgres_url)[1]
    assert [(row["subject"], row["first"]) for row in rows] == [("before", ""), ("during", "9")]


@pytest.mark.slow
def test_a_server_starts_while_postgresql_is_down(postgres, postgres_url):
    postgres.stop()
    with server_process("--cases", postgres_url) as server, Client(server.address) as client:
        try:
            first = client.predict(CLEAN[0])
        finally:
            postgres.start()
        assert client.confirm(first).status == "confirmed"


def test_a_locked_store_holds_a_bounded_backlog_and_what_was_erased_stays_so(tmp_path):
    path, limits = tmp_path / "cases.db", {"stall_seconds": 2, "max_unstored_bytes": 40_000}
    with (
        server_process("--cases", path, **limits) as server,
        Client(server.address, retries=0) as client,
        closing(sqlite3.connect(path, isolation_level=None)) as holder,
    ):
        # Readers go on, and only the writing of cases fails.
        holder.execute("ALTER TABLE case_models RENAME TO aside")
        answers = [client.predict(each, case_id=str(at)) for at, each in enumerate(CLEAN)]
        dropped = server.metric("conceptserve_cases_total", event="dropped")
        assert 0 < dropped < len(CLEAN) - 2
        with pytest.raises(ConceptServeError, match="nothing under"):
            client.erase_case("1")
        holder.execute("BEGIN IMMEDIATE")
        holder.execute("ALTER TABLE aside RENAME TO case_models")
        with pytest.raises(ConceptServeError, match="case store cannot be used"):
            client.confirm(answers[0])
        holder.execute("COMMIT")

        wait_until(lambda: not server.metric("conceptserve_case_store_behind"))
        stored = [int(case.case_id) for case in client.list_cases()]
        assert stored == [0, *range(2, len(CLEAN) - int(dropped))]


def test_a_stopping_server_stores_its_last_cases(tmp_path):
    with server_process("--cases", tmp_path / "c.db") as server, Client(server.address) as client:
        client.predict_batch(CLEAN)
    with closing(sqlite3.connect(tmp_path / "c.db")) as database:
        assert database.execute("SELECT count(*) FROM cases").fetchall() == [(len(CLEAN),)]


def test_a_file_that_is_not_our_store_is_refused_and_left_alone(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "formats/v1/memory.sqlite", tmp_path / "memory")
    (tmp_path / "text").write_text("Not a database. " * 50)
    with (
        closing(Database(str(tmp_path / "newer"), create=True)) as newer,
        newer.writing() as writing,
    ):
        writing.exec_driver_sql("UPDATE case_store_version SET version_num = '99'")
    causes = {"memory": "a --memory file", "text": "not a database", "newer": "a newer release"}
    for name, cause in causes.items():
        before = (tmp_path / name).read_bytes()
        database = Database(str(tmp_path / name), create=True)
        with closing(database), pytest.raises(ConceptError, match=cause):
            database.prepare()
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("sqlite://", "--cases takes"),
        ("sqlite://cases.db", "--cases takes"),
        ("mysql://ann:secret@127.0.0.1/cases", "--cases takes"),
        ("postgresql://ann:secret@127.0.0.1:port/cases", "--cases takes"),
        ("sqlite:///missing/cases.db", "No such file"),
    ],
)
def test_a_url_that_cannot_work_stops_the_start(run_command, tmp_path, monkeypatch, url, words):
    monkeypatch.chdir(tmp_path)
    finished = run_command("serve", "--port", 0, "--metrics-port", 0, "--cases", url)
    assert (finished.code, words in finished.err, "secret" in finished.err) == (1, True, False)


@pytest.mark.slow
def test_a_wrong_password_or_database_stops_the_start(postgres, run_command):
    wrong = postgres.url("postgres").replace(PASSWORD, "secret")
    for url, words in ((wrong, "authentication failed"), (postgres.url("nope"), "does not exist")):
        finished = run_command("serve", "--port", 0, "--metrics-port", 0, "--cases", url)
        assert (finished.code, words in finished.err, "secret" in finished.err) == (1, True, False)
