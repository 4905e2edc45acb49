"""The new tasks and inputs in the case store and the audit log, and what is exported from them."""

import asyncio
import csv
import io
import json
import shlex
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from conceptserve import CANNOT_JUDGE, Client, ConceptServeError
from conceptserve._calls import Input
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_dataio import read_data_for
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import Recording
from conceptserve_server._stores import read_verified
from tests.support.bundles import ROW as PATIENT
from tests.support.databases import cases_url, postgres  # noqa: F401
from tests.support.inputs import CHANNELS, NOTE, RATE, signal_of, write_wfdb
from tests.support.kinds import NAMES, built, given
from tests.support.servers import server_in_loop, server_process, wait_until
from tests.support.tasks import ROW

AWKWARD_TEXTS = ("=1+1 fever", "-fever", '@ "cough",\r\nat night; 😷', "NA", "12", "# fever")
FILE_COLUMNS = {"image", "signal", "graph"}
SAID = {
    "grade": ("4a", {"big": True}),
    "number": (-1.234, {"pressure": "71.125 mmHg", "big": True}),
    "multi-label": (["scar", "cyst"], {"big": True}),
    "measured": ("ill", {"pressure": 1, "big": True}),
}


@pytest.fixture
def export(every_kind, run_command, tmp_path):
    """Returns a model's exported data as it reads that, and the flags that the command printed."""

    def run(name):
        out, manifest = tmp_path / name, Engine(built(name).bundle, "cpu", 1).manifest
        ended = run_command(
            "cases", "export", "--cases", every_kind.cases, "--model", name, "--out", out
        )
        assert ended.code == 0, ended.err
        lines = (line.partition(" are ")[2] for line in ended.out.splitlines()[1:])
        flags = shlex.split(" ".join(lines))
        column = name.partition("-")[0] if name not in SAID else None
        return read_data_for(out, manifest, manifest.feature_names, input=column), flags

    return run


def confirm_many(client, name):
    """Confirms enough of the model's training rows for `train` to accept them."""
    with (built(name).data / "labels.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:24]
    info = client.get_model(name)
    for row in rows:
        inputs = {key: built(name).data / row[key] for key in row.keys() & FILE_COLUMNS}
        inputs |= {"text": row["text"]} if info.text else {}
        columns = {each.partition("::")[0] for each in info.feature_names}
        features = {column: row[column] for column in columns} or None
        answer = client.predict(**inputs, features=features, model=name)
        client.confirm(answer, row["label"] or [], {each: row[each] for each in info.concepts})


@pytest.mark.parametrize("name", NAMES)
def test_an_export_is_read_with_the_flags_that_it_prints(
    client, export, run_command, tmp_path, name
):
    confirm_many(client, name)
    _, flags = export(name)
    checked = run_command("data", "check", tmp_path / name, *flags)
    assert checked.code == 0, checked.out + checked.err
    assert ("--measured" in flags) == (name in ("number", "measured"))


def test_labels_and_measured_values_are_exported_as_they_were_said(client, export):
    for name, (label, corrections) in SAID.items():
        answer = client.predict(features=ROW | {"x0": 0.123}, model=name)
        client.confirm(answer, label, corrections)
    grade, number, several, measured = (export(name)[0] for name in SAID)
    assert grade.schema.classes[grade.labels[-1]] == "4a"
    assert several.labels[-1].tolist() == [1, 0, 1]
    assert number.labels[-1] == pytest.approx(-1.234)
    np.testing.assert_array_equal(number.concepts[-1], [1, np.nan, 71.125])
    assert measured.concepts[-1, 2] == 1  # And not "yes".


def test_exported_texts_train_as_they_were_served_and_run_no_formula(client, export, tmp_path):
    for text in AWKWARD_TEXTS:
        client.confirm(client.predict(text=text, model="text"), "ill", {"fever": True})
    engine, texts = Engine(built("text").bundle, "cpu", 1), export("text")[0].texts
    for sent, read in zip(AWKWARD_TEXTS, texts[-len(AWKWARD_TEXTS) :], strict=True):
        assert sent.split() == read.split()
        assert (engine.prepare(text=sent).array == engine.prepare(text=read).array).all()
    with (tmp_path / "text/labels.csv").open(newline="", encoding="utf-8") as file:
        assert not [row for row in csv.DictReader(file) if row["text"][0] in "=+-@"]


def test_exported_recordings_are_whole_and_stay_in_the_folder(client, export, tmp_path):
    header = write_wfdb(tmp_path / "sent/a", signal_of(1, 1, 91))
    other = write_wfdb(tmp_path / "sent/b", signal_of(0, 1, 92))
    escaping = {
        "../../b.hea": other.read_bytes(),
        "../b.dat": other.with_suffix(".dat").read_bytes(),
    }
    described = {"rate": 2 * RATE, "channels": CHANNELS[::-1], "unit": "uV"}
    sent = [
        {"signal": header},
        {"signal": escaping},
        {"signal": 1000 * signal_of(1, 0, 93, 2 * RATE)[:, ::-1], **described},
        {"signal": signal_of(0, 0, 94)},
    ]
    cases = [client.confirm(client.predict(**each, model="signal"), "ill") for each in sent]
    engine, paths = Engine(built("signal").bundle, "cpu", 1), export("signal")[0].signals[-4:]
    digests = [engine.prepare(signal=Recording.read(path)).digest for path in paths]
    assert digests == [case.input_digest for case in cases]
    assert Recording.read(paths[0]).files == Recording.read(header).files
    assert not [*tmp_path.glob("b.*"), *tmp_path.glob("signal/b.*"), *tmp_path.glob("*/*/b.*")]


def test_a_number_and_several_labels_are_confirmed_disputed_and_settled(client):
    def refusal(*arguments):
        with pytest.raises(ConceptServeError) as raised:
            client.confirm(*arguments)
        return raised.value.reason

    row = {"features": ROW | {"x0": 0.456}, "case_id": "dispute"}
    number = client.predict(**row, model="number")
    assert (refusal(number, "long"), refusal(number, [1, 2])) == ("INVALID_LABEL",) * 2
    case = client.confirm(number, 12, {"pressure": 71})
    assert (case.prediction.value, case.prediction.interval) == (number.value, number.interval)
    assert client.confirm(number, np.array(12.0), {"pressure": "71 mmHg"}).status == "confirmed"
    # Both are beyond the training range, and so have one level.
    client.confirm(number, "12.0", {"pressure": 250}, replaces=1)
    assert refusal(number, 12, {"pressure": 260}) == "CONFIRMATION_CONFLICT"
    assert client.confirm(number, 12, {"pressure": CANNOT_JUDGE}, replaces=2).dissents == ()

    several = client.predict(**row, model="multi-label")
    assert (refusal(several, ["cyst", "lump"]), refusal(several, "")) == ("UNKNOWN_CLASS",) * 2
    assert client.confirm(several, ("scar", "cyst")).confirmation.label == "cyst;scar"
    stored = client.confirm(several, "cyst & scar").prediction
    assert (stored.labels, stored.low_confidence) == (several.labels, several.low_confidence)
    assert not case.prediction.low_confidence
    assert refusal(several, []) == "CONFIRMATION_CONFLICT"
    assert client.list_cases("multi-label", case_id="dispute")[0].dissents[0].label == "none"


def test_each_input_comes_back_and_is_erased(cases_url, tmp_path):  # noqa: F811
    signal = {"signal": signal_of(1, 0), "rate": RATE, "channels": CHANNELS, "unit": "mV"}
    sent = [
        ("text", {"text": f"Zoë Canary 😷\n{NOTE * 9}"}),
        ("signal", given("signal")),
        ("signal", signal),
        ("image-row", given("image-row")),
        (
            "image-row",
            {"image": np.zeros((9, 9), np.uint8), "features": {"age": None, "ward": "east"}},
        ),
    ]
    engines = [Engine(built(name).bundle, "cpu", 1) for name in dict(sent)]

    async def scenario():
        async with server_in_loop(*engines, cases=cases_url) as (client, _):
            for name, keywords in sent:
                call = await client._builder.predict_async(*_arguments(name, keywords))
                key = (await client._stub.Predict(call.request)).case_key
                found = await client._stub.GetCase(pb.GetCaseRequest(key=key, with_input=True))
                assert found.input == call.request
                assert found.case.prediction.truncated == (name == "text")
            assert await client.erase_case("Zoë") == len(sent)

    asyncio.run(scenario())
    assert not [file for file in tmp_path.iterdir() if b"Canary" in file.read_bytes()]


def _arguments(name, keywords):
    parts = {key: keywords.get(key) for key in Input._fields}
    options = {key: value for key, value in keywords.items() if key not in parts}
    return Input(**parts), name, None, options | {"case_id": "Zoë"}


def test_a_store_keeps_its_first_revision_until_a_case_needs_the_second(table_bundle, tmp_path):
    def stored(query):
        with closing(sqlite3.connect(tmp_path / "cases.db")) as database:
            return database.execute(query).fetchone()[0]

    async def scenario():
        engines = Engine(table_bundle), Engine(built("grade").bundle, "cpu", 1)
        async with server_in_loop(*engines, cases=str(tmp_path / "cases.db")) as (client, _):
            await client.predict(features=PATIENT, model="patients", case_id="a")
            assert stored("SELECT * FROM case_store_version") == "1"
            described = json.loads(stored("SELECT description FROM case_models"))
            assert {*described} == {"classes", "concepts", "groups", "model_id", "feature_names"}
            await client.predict(features=ROW, model="grade", case_id="b")
            assert stored("SELECT * FROM case_store_version") == "2"

    asyncio.run(scenario())


def test_a_shadow_of_a_number_agrees_when_it_is_near(tmp_path, run_command):
    for version in ("1", "2.shadow"):
        shutil.copytree(built("number").bundle, tmp_path / "models/stay" / version)
    settings = {"cases": tmp_path / "cases.db", "shadow_share": 1}
    with (
        server_process(tmp_path / "models", **settings) as server,
        Client(server.address) as client,
    ):
        for count, off_by in enumerate((0.01, 0.02, 5)):
            answer = client.predict(features=ROW | {"x2": count / 10})
            wait_until(lambda n=count: server.metric("conceptserve_shadow_inputs_total") > n)
            client.confirm(answer, answer.value + off_by)
    report = json.loads(run_command("cases", "shadow", "--cases", settings["cases"], "--json").out)
    assert (report["inputs"], report["agreement"], report["accuracy"]) == (3, 1, 2 / 3)
    assert report["mean_error"] == report["live_mean_error"] == pytest.approx(5.03 / 3, abs=0.01)

    # Neither version is ever within a point of the truth, and the shadow is always nearer.
    with closing(sqlite3.connect(settings["cases"])) as store, store:
        store.execute("UPDATE case_shadow_answers SET decision = '40', live_decision = '50'")
        store.execute("UPDATE case_confirmations SET label = '30'")
    printed = run_command("cases", "shadow", "--cases", settings["cases"]).out
    assert "Mean error:    10 (live: 20) over 3" in printed
    assert "Nearer:        3 (live: 0); p = 0.25" in printed


def test_the_audit_log_has_each_tasks_answer_and_no_text(client, every_kind, run_command, tmp_path):
    def exported(name, *flags):
        ended = run_command("audit", "export", every_kind.audit_log, "--model", name, *flags)
        rows = csv.DictReader(io.StringIO(ended.out))
        return next((row for row in rows if row["subject"] == "audited"), ended.err)

    def audited(name, corrections, **keywords):
        keywords = keywords or given(name)
        answer = client.predict(**keywords, model=name, corrections=corrections, case_id="audited")
        return answer, list(read_verified(every_kind.audit_log, None))[-1]["answer"]

    number, seen = audited("number", {"pressure": 71.125})
    assert (seen["value"], *seen["interval"]) == (number.value, *number.interval)
    row = exported("number")
    assert (row["pressure"], float(row["label"])) == ("71.1250", float(number.label))

    several, seen = audited("multi-label", {"dark": True})
    assert exported("multi-label")["label"] == ";".join(seen["labels"]) == several.decision
    assert len(several.labels) > 1

    _, seen = audited("text", {"fever": False}, text=f"Canary {NOTE * 9}")
    assert seen["truncated"]
    assert "Canary" not in every_kind.audit_log.read_text()
    assert list(exported("text"))[:3] == ["digest", "label", "subject"]
    assert "this model takes texts" in exported("text", "--images", tmp_path)
