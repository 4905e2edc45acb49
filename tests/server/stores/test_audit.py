import asyncio
import csv
import hashlib
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from conceptserve import Client
from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_dataio import read_data_for
from conceptserve_runtime._decision._engine import Engine
from conceptserve_server._stores._audit_file import AuditError, append, read_verified
from tests.support.bundles import SCHEMA, picture
from tests.support.servers import server_in_loop, server_process


@pytest.fixture(scope="module")
def reviewed(image_bundle, tmp_path_factory):
    """A log of three cases, and the first case's two answers."""
    folder = tmp_path_factory.mktemp("audit")
    log = folder / "audit.jsonl"
    with (
        server_process(image_bundle, "--audit-log", log) as server,
        Client(server.address) as client,
    ):
        first = client.predict(picture(0), case_id="A")
        client.intervene(first, {"granularity": False})
        whole = {"granularity": True, "cell_size": "big", "colour::red": 0.7}
        last = client.intervene(first, whole)
        client.intervene(first, whole)
        client.predict(picture(0), case_id="A")

        with client.stream() as stream:
            undone = stream.predict(picture(1), case_id="B").result()
            stream.intervene(undone, {"granularity": True}).result()
            stream.intervene(undone, {}).result()

        (third,) = client.predict_batch([picture(2)], case_id="C")
        client.intervene(third, {"colour::blue": "no", "colour::red": 1})
        client.counterfactual(third, third.label, {"granularity": True})
        return log, first, last, client.get_model()


def test_a_record_says_who_asked_what_and_holds_no_input(reviewed):
    log, first, last, model = reviewed
    records = list(read_verified(log, None))
    events = Counter(each["event"] for each in records)
    assert events == {"start": 1, "predict": 4, "intervene": 6, "counterfactual": 1}
    assert (
        records[3].items()
        >= {
            "model_digest": model.digest,
            "input_digest": hashlib.sha256(picture(0)).hexdigest(),
            "corrections": {"granularity": True, "cell_size": "big", "colour::red": 0.7},
            "label_before": first.label,
            "label_after": last.label,
        }.items()
    )
    assert first.label != last.label
    assert records[3]["answer"]["probabilities"] == pytest.approx(last.probabilities, abs=1e-6)
    for record in records:
        record.pop("answer", None)
    assert max(len(str(value)) for each in records for value in each.values()) < 80


def test_the_memory_is_audited_too(tmp_path):
    files = {"audit_log": tmp_path / "log", "memory": tmp_path / "memory"}

    async def scenario():
        async with server_in_loop(Engine(DEMO_BUNDLE), **files) as (client, _):
            await client.remember(await client.predict(picture()), {"first": "9"})
            await client.forget((await client.list_memory())[0].id)

    asyncio.run(scenario())
    kept, listed, deleted = list(read_verified(tmp_path / "log", None))[2:]
    assert (kept["event"], kept["certain"]) == ("remember", {"first": "9"})
    assert (deleted["event"], deleted["entries"]) == ("forget", listed["entries"])


def test_export_gives_each_case_once_in_a_form_that_training_reads(reviewed, run_command, tmp_path):
    for seed in range(3):
        (tmp_path / f"{seed}.png").write_bytes(picture(seed))
    command = (
        "audit",
        "export",
        reviewed[0],
        "--images",
        tmp_path,
        "--out",
        tmp_path / "labels.csv",
    )
    assert run_command(*command).code == 0
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))
    assert [(row["image"], row["subject"]) for row in rows] == [("0.png", "A"), ("2.png", "C")]
    nan = np.nan
    np.testing.assert_array_equal(
        read_data_for(tmp_path, SCHEMA).concepts, [[1, 0, 0, 1, nan, nan], [nan] * 4 + [1, 0]]
    )
    assert "File exists" in run_command(*command).err


def test_verify_finds_an_edit_a_removal_and_with_an_anchor_a_cut(reviewed, run_command, tmp_path):
    lines, copy = reviewed[0].read_text().splitlines(keepends=True), tmp_path / "log"
    intact = run_command("audit", "verify", reviewed[0])
    assert (intact.code, "leave no trace" in intact.out) == (0, True)
    anchor = intact.out.split("Anchor: ")[1].split()[0]
    for changed, words in [
        ([line.replace('"A"', '"Z"') for line in lines], "Record 2 of"),
        (lines[:4] + lines[5:], "removed"),
        (lines[1:], "removed"),
        (lines * 2, "two logs were joined"),
        (lines[:-1], "cut short"),
        ([], "has no record"),
    ]:
        copy.write_text("".join(changed))
        finished = run_command("audit", "verify", copy, "--anchor", anchor)
        assert (finished.code, words in finished.err) == (1, True)


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    log = tmp_path_factory.mktemp("sealed") / "log"
    append(log, [{"event": "x" * size} for size in (1, 9000, 1)], b"key")
    return log.read_bytes(), log.with_name("copy")


@given(st.data())
def test_no_byte_can_change_unnoticed(sealed, data):
    content, copy = bytearray(sealed[0]), sealed[1]
    content[data.draw(st.integers(-300, 300))] ^= data.draw(st.integers(1, 255))
    assume(content[-1] not in b"\0 \t\r")  # What follows the last record is no part of it.
    copy.write_bytes(content)
    with pytest.raises(AuditError):
        list(read_verified(copy, b"key"))


@pytest.mark.parametrize("cut", [1, 60, 200, 9250])
def test_writing_resumes_after_a_torn_line(sealed, cut):
    content, copy = sealed
    copy.write_bytes(content[:-cut])
    whole = len(list(read_verified(copy, b"key")))
    append(copy, [{"event": "start"}], b"key")
    assert len(list(read_verified(copy, b"key"))) == whole + 1


def test_another_key_or_another_file_is_left_alone(sealed):
    content, copy = sealed
    for before in (content, b"notes", json.dumps({"a": 1}).encode() + b"\n"):
        copy.write_bytes(before)
        with pytest.raises(AuditError):
            append(copy, [{"event": "start"}], b"another key")
        assert copy.read_bytes() == before
