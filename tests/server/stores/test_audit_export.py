"""`audit export`, on the logs of real servers."""

import asyncio
import csv
import errno
import io
import json
import os
import sqlite3
import sys
import tracemalloc
from datetime import datetime, timedelta
from itertools import count

import pytest
from PIL import Image

from conceptserve import Client
from conceptserve._streams._batches import Limits
from conceptserve_dataio import read_data, read_data_for
from conceptserve_runtime import Schema
from conceptserve_runtime._decision._engine import Engine
from conceptserve_server._stores._audit_file import append, read_verified
from tests.support.bundles import make_bundle, picture
from tests.support.servers import PATIENCE_S, server_in_loop, server_process

YES, NO = {"granularity": True}, {"granularity": False}


@pytest.fixture(scope="module")
def replicas(image_bundle, tmp_path_factory):
    """Two servers: a client of each, and its log."""
    logs = [tmp_path_factory.mktemp("replica") / "audit.jsonl" for _ in range(2)]
    with (
        server_process(image_bundle, audit_log=logs[0]) as one,
        server_process(image_bundle, audit_log=logs[1]) as other,
        Client(one.address) as client,
        Client(other.address) as other_client,
    ):
        yield (client, logs[0]), (other_client, logs[1])


@pytest.fixture
def pair(replicas):
    """The two, with new logs."""
    for _, log in replicas:
        log.unlink(missing_ok=True)
    return replicas


@pytest.fixture
def export(run_command):
    def rows(*arguments):
        finished = run_command("audit", "export", *arguments)
        assert finished.code == 0, finished.err
        return list(csv.DictReader(io.StringIO(finished.out)))

    return rows


def granularity(rows):
    return [(row["subject"], row["granularity"]) for row in rows]


def rewritten(log, copy, change):
    """A sealed log of what `change` makes of each record."""
    own = ("format", "number", "seal")
    records = [{k: v for k, v in r.items() if k not in own} for r in read_verified(log, None)]
    append(copy, list(map(change, records)), None)
    return copy


def as_first_released(record):
    """No `received`, no `frame`, and a case id only where the call itself gave one."""
    kept = {name: value for name, value in record.items() if name not in ("received", "frame")}
    return kept | {"case_id": ""} if record["event"] == "intervene" else kept


def save_stack(path, seeds):
    first, *rest = (Image.open(io.BytesIO(picture(seed))) for seed in seeds)
    first.save(path, save_all=True, append_images=rest)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("change", [dict, as_first_released])
def test_replicas_and_rotated_logs_give_each_review_once(pair, export, tmp_path, change):
    clients, logs = zip(*pair, strict=True)
    firsts = [clients[n % 2].predict(picture(n), case_id=f"case {n}") for n in range(30)]
    for n, first in enumerate(firsts):
        clients[n // 2 % 2].intervene(first, NO)
    rotated = logs[0].rename(tmp_path / "rotated")
    for n, first in enumerate(firsts):
        clients[n // 4 % 2].intervene(first, YES if n else {})

    a, b, c = (rewritten(log, tmp_path / str(n), change) for n, log in enumerate([rotated, *logs]))
    (tmp_path / "part").write_text("".join(c.read_text().splitlines(keepends=True)[:20]))
    for given in ([a, b, c], [c, b, a], [b, a, c, a, b, tmp_path / "part"]):
        assert granularity(export(*given)) == [(f"case {n}", "yes") for n in range(1, 30)]


def test_a_replica_whose_clock_is_ahead_does_not_undo_with_its_predict(pair, export, tmp_path):
    (client, log), (other, other_log) = pair
    other.intervene(client.predict(picture(), case_id="A"), YES)

    def ahead(record):
        later = datetime.fromisoformat(record.get("received", record["time"])) + timedelta(hours=1)
        return record | {"received": later.isoformat()}

    assert granularity(export(rewritten(log, tmp_path / "log", ahead), other_log)) == [("A", "yes")]


@pytest.mark.parametrize("is_batched", [False, True])
def test_on_a_stream_the_set_sent_last_counts_though_it_is_answered_first(
    image_bundle, export, run_command, tmp_path, monkeypatch, is_batched
):
    log = tmp_path / "log"
    if not is_batched:
        monkeypatch.setattr("conceptserve._streams._stream.stream_limits", lambda headers: Limits())
    # The system's clock goes back at every reading.
    monkeypatch.setattr("time.time_ns", count(2 * 10**18, -1000).__next__)

    async def scenario():
        async with (
            server_in_loop(Engine(image_bundle), audit_log=log) as (client, _),
            client.stream() as stream,
        ):
            for n in range(20):
                first = await stream.predict(picture(n), case_id=str(n))
                # A ranking takes a thread, so the plain request overtakes these.
                slow = [stream.intervene(first, NO, suggest=True) for _ in range(3)]
                await asyncio.gather(*slow, stream.intervene(first, YES))

    asyncio.run(scenario())
    assert granularity(export(log)) == [(str(n), "yes") for n in range(20)]
    assert "Check them" not in run_command("audit", "export", log).err

    unordered = rewritten(log, tmp_path / "unordered", as_first_released)
    overtaken = [case for case, value in granularity(export(unordered)) if value == "no"]
    assert overtaken
    in_doubt = run_command("audit", "export", unordered).err.partition("Check them")[2]
    assert all(repr(case) in in_doubt for case in overtaken)


RED = {"colour::red": True}


@pytest.mark.parametrize(
    ("openings", "expected"),
    [
        # Each opening: what Predict is given, then each set. The review page starts with {}.
        ([[{}, {}, YES], [{}, {}]], {"granularity": "yes"}),
        ([[{}, YES], [{}, {}, {}], [{}]], {"granularity": "yes"}),
        ([[RED, RED | YES], [RED, RED]], {"colour::red": "yes", "granularity": "yes"}),
        ([[{}, YES], [{}, {}, RED]], {"colour::red": "yes"}),
        ([[{}, YES], [NO]], {"granularity": "no"}),
        ([[RED, RED | YES, RED]], {"colour::red": "yes"}),
        ([[{}, YES, {}]], None),
        ([[YES, {}]], None),
        ([[{}, YES], [{}, {}, YES, {}]], None),
        ([[{}, YES, {}], [{}, {}]], None),
        ([[{}, YES, {"granularity": "cannot-judge"}]], None),
    ],
)
def test_opening_an_input_again_takes_nothing_back_and_an_undo_does(
    pair, export, openings, expected
):
    (client, log), _ = pair
    for known, *sets in openings:
        first = client.predict(picture(), corrections=known)
        for each in sets:
            client.intervene(first, each)
    concepts = [dict(list(row.items())[3:]) for row in export(log)]
    assert concepts == ([expected] if expected else [])


def test_a_tab_that_was_left_open_does_not_repeat_its_undo(pair, export):
    (client, log), _ = pair
    stale = client.predict(picture(), case_id="A")
    client.intervene(stale, NO)
    client.intervene(stale, {})
    client.intervene(client.predict(picture(), case_id="A"), YES)
    client.intervene(stale, {})
    assert granularity(export(log)) == [("A", "yes")]


@pytest.mark.parametrize("given", ["both logs", "no Predict record", "no frame in a record"])
def test_each_frame_is_a_row_that_training_reads(pair, export, run_command, tmp_path, given):
    (client, log), (other, other_log) = pair
    stack, single = save_stack(tmp_path / "stack.gif", range(12)), tmp_path / "single.png"
    single.write_bytes(picture(99))
    inputs, labels = [(stack, 0), (stack, 11), (stack, 3), (single, None)], []
    for n, (path, frame) in enumerate(inputs):
        said = {"granularity": n % 2, "cell_size": ["big", "small"][n % 2], "colour::red": n // 2}
        labels.append(other.intervene(client.predict(path, frame=frame), said).label)
    logs = [other_log] if given == "no Predict record" else [log, other_log]
    if given == "no frame in a record":
        logs = [rewritten(x, tmp_path / str(n), as_first_released) for n, x in enumerate(logs)]

    export(*logs, "--images", tmp_path, "--out", tmp_path / "labels.csv")
    data = read_data(tmp_path)
    assert list(zip(data.images, data.frames, strict=True)) == inputs
    assert [data.schema.classes[each] for each in data.labels] == labels
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))
    assert len({row["subject"] for row in rows[:3]}) == 1
    checked = json.loads(run_command("data", "check", tmp_path, "--json").out)
    assert {each["reason"] for each in checked["problems"]} <= {"CLASS_NOT_IN_TRAINING"}
    if given == "both logs":
        assert [row["frame"] for row in export(*logs)] == ["0", "11", "3", ""]


def review_with(schema, said, folder):
    """The log of a picture for each of the sets, with a formula for each case id."""
    engine = Engine(make_bundle(folder / "bundle", schema=schema))

    async def scenario():
        async with server_in_loop(engine, audit_log=folder / "log") as (client, _):
            for n, each in enumerate(said):
                (folder / f"={n}.png").write_bytes(picture(n))
                first = await client.predict(folder / f"={n}.png", case_id=f"@SUM({n})")
                await client.intervene(first, each, timeout=PATIENCE_S)

    asyncio.run(scenario())
    return folder / "log"


def test_no_cell_or_header_runs_in_a_spreadsheet(export, tmp_path):
    schema = Schema.from_names(["=a", "=b"], ["=c", "+g::-x", "+g::@y"], ["+g"])
    log = review_with(schema, [{"=c": 1, "+g": "-x"}, {"=c": 0, "+g": "@y"}], tmp_path)
    export(log, "--images", tmp_path, "--out", tmp_path / "labels.csv")

    header, *rows = csv.reader((tmp_path / "labels.csv").read_text().splitlines())
    assert header == ["image", "label", "subject", "'=c", "'+g"]
    assert rows[0] in [["'=0.png", f"'{c}", "'@SUM(0)", "yes", "'-x"] for c in schema.classes]
    data = read_data_for(tmp_path, schema)
    assert [path.name for path in data.images] == ["=0.png", "=1.png"]
    assert data.concepts.tolist() == [[1, 1, 0], [0, 0, 1]]


def test_a_concept_does_not_overwrite_the_column_of_its_name(run_command, tmp_path):
    log = review_with(Schema.from_names(["a", "b"], ["label"], []), [{"label": True}], tmp_path)
    finished = run_command("audit", "export", log, "--out", tmp_path / "labels.csv")
    assert (finished.code, "'label' cannot be exported" in finished.err) == (1, True)
    assert not (tmp_path / "labels.csv").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_a_file_name_that_is_not_text_is_named(pair, run_command, tmp_path):
    (client, log), _ = pair
    (tmp_path / os.fsdecode(b"gr\xfcn.png")).write_bytes(picture())
    client.predict(picture(), corrections=YES)
    finished = run_command("audit", "export", log, "--images", tmp_path)
    assert (finished.code, "n.png' is not UTF-8" in finished.err) == (1, True)


def long_log(pair, path, predictions, cases):
    """A real Predict's and Intervene's records, repeated for many predictions."""
    (client, log), _ = pair
    client.intervene(client.predict(picture()), YES)
    own = ("format", "number", "seal")
    real = [{k: v for k, v in r.items() if k not in own} for r in read_verified(log, None)][-2:]
    ids = ({"prediction_id": f"{n:032x}", "case_id": str(n % cases)} for n in range(predictions))
    append(path, [record | each for each in ids for record in real], None)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("cases", [1, 10**9])
def test_memory_does_not_grow_with_records_predictions_or_cases(pair, run_command, tmp_path, cases):
    def peak(predictions):
        log, out = tmp_path / f"{predictions}.jsonl", tmp_path / f"{predictions}.csv"
        long_log(pair, log, predictions, cases)
        tracemalloc.start()
        try:
            finished = run_command("audit", "export", log, "--out", out)
            most = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert f"Exported {min(predictions, cases):,} corrected" in finished.err
        return most

    peak(1)  # Pays for the imports.
    assert peak(3000) - peak(1000) < 100_000


def test_a_full_disk_leaves_no_file_and_an_old_file_is_kept(
    pair, run_command, tmp_path, monkeypatch
):
    log, out = long_log(pair, tmp_path / "log", 3, 3), tmp_path / "labels.csv"

    def fill_up(source, target):
        target.write(source.read(10))
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfileobj", fill_up)
    finished = run_command("audit", "export", log, "--out", out)
    assert (finished.code, "No space" in finished.err, out.exists()) == (1, True, False)

    out.write_text("mine")
    assert (run_command("audit", "export", log, "--out", out).code, out.read_text()) == (1, "mine")


def test_a_full_temporary_folder_is_named(pair, run_command, tmp_path, monkeypatch):
    log, small = long_log(pair, tmp_path / "log", 300, 300), sqlite3.connect("")
    small.execute("PRAGMA max_page_count = 10")
    monkeypatch.setattr("sqlite3.connect", lambda name: small)
    finished = run_command("audit", "export", log)
    assert (finished.code, finished.out, "TMPDIR" in finished.err) == (1, "", True)
