"""`predict`, `bench` and DataFrames, for the new tasks and inputs."""

import csv
import json
import re

import numpy as np
import pandas
import pytest

from conceptserve_runtime import ConceptModel
from tests.support.inputs import NOTE, RATE, signal_of, write_wfdb
from tests.support.kinds import NAMES, built, given
from tests.support.servers import PATIENCE_S
from tests.support.tasks import ROW

FEATURES = [f"--feature={name}={value}" for name, value in ROW.items()]


@pytest.fixture
def predict(run_command, every_kind):
    """Runs the command on the bundle and against the server, which must print the same."""

    def run(name, *arguments, code=0):
        local = run_command("predict", "--bundle", built(name).bundle, *arguments)
        served = run_command(
            "predict", "--address", every_kind.address, "--model", name, *arguments
        )
        assert (local.code, served.code) == (code, code), local.err + served.err
        if "--json" not in arguments:
            # Only the server has a `min_confidence`.
            assert local.out == served.out.replace("  Warning: The confidence is low.\n", "")
            return local.out + local.err
        ours, theirs = ([*map(json.loads, each.out.splitlines())] for each in (local, served))
        for one, other in zip(ours, theirs, strict=True):
            assert one.keys() == other.keys()
            assert one.get("concepts") == pytest.approx(other.get("concepts"), abs=1e-4)
        return theirs

    return run


def test_a_number_is_printed_with_its_interval_and_a_concept_with_its_unit(predict):
    arguments = (*FEATURES, "--set", "pressure=71", "--explain")
    (line,) = predict("number", *arguments, "--json")
    low, high = line["interval"]
    assert low < line["value"] < high
    assert line["concepts"]["pressure"] == 71
    printed = predict("number", *arguments)
    assert printed.startswith(f"--feature: {line['label']} (90% interval: {low:.4g} to {high:.4g})")
    assert re.search(r"71 mmHg +-\d\.\d\d  pressure", printed)


def test_several_labels_are_printed_and_written(predict, tmp_path):
    arguments = (*FEATURES, "--set", "dark=yes", "--set", "high=no", "--explain")
    assert predict("multi-label", *arguments, "--json")[0]["labels"] == ["cyst", "mass"]
    printed = predict("multi-label", *arguments)
    assert re.match(r"--feature: cyst \(.*%\), mass \(.*%\); not scar", printed)
    assert "Column 3 is what each adds to the model's score for mass" in printed
    predict("multi-label", *arguments, "--out", tmp_path / "out.csv")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["labels"], "value" in row, "truncated" in row) == ("cyst; mass", False, False)


def test_texts_come_typed_as_files_or_in_a_table(predict, tmp_path):
    note = f"=café {NOTE}"
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text(note, "utf-16")
    (tmp_path / "t.csv").write_text(f'id,text\n7,"{note}"\n8,"{NOTE * 9}"\n9,\n', "utf-8")
    sources = tmp_path / "notes", tmp_path / "t.csv", "--text", note
    file, row, long, empty, typed = predict("text", *sources, "--json", code=1)
    assert file["concepts"] == row["concepts"] == typed["concepts"]
    assert (row["truncated"], long["truncated"], "error" in empty) == (False, True, True)
    assert "read only its start" in predict("text", "--text", NOTE * 9)

    predict("text", tmp_path / "t.csv", "--out", tmp_path / "out.csv", code=1)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["text"], rows[1]["truncated"]) == (f"'{note}", "true")


def test_signals_come_as_files_folders_or_a_table(predict, tmp_path):
    signal = signal_of(1, 1)
    write_wfdb(tmp_path / "ward/1", signal)
    np.savetxt(tmp_path / "ward/2.csv", signal, delimiter=",", header="signal,b,c", comments="")
    (tmp_path / "list.csv").write_text("signal\nward/1\n")
    (expected,) = predict("signal", tmp_path / "list.csv", "--json")
    found = predict("signal", tmp_path / "ward", "--channels", "I;II;V1", "--json")
    assert [line["file"][-5:] for line in found] == ["1.hea", "2.csv"]
    assert found[1]["concepts"] == pytest.approx(expected["concepts"], abs=0.01)

    (once,) = predict("signal", *sorted(tmp_path.glob("ward/1.*")), "--json")
    assert once["file"].endswith("1.hea")

    np.save(tmp_path / "fast.npy", 1000 * signal_of(1, 1, rate=2 * RATE))
    assert "say which" in predict("signal", tmp_path / "fast.npy", code=1)
    (fast,) = predict("signal", tmp_path / "fast.npy", "--rate", 200, "--unit", "uV", "--json")
    assert fast["concepts"] == pytest.approx(expected["concepts"], abs=0.05)


def test_an_image_takes_its_row_from_flags_or_from_its_table(predict, tmp_path):
    image, flags = given("image-row")["image"], ("--feature", "age=70", "--feature", "ward=east")
    (tmp_path / "t.csv").write_text(f"ward,image,age\neast,{image},70\n")
    (flagged,), (listed,) = (
        predict("image-row", *each, "--json") for each in ((image, *flags), [tmp_path / "t.csv"])
    )
    assert flagged["concepts"] == listed["concepts"]
    assert "features" in predict("image-row", image, code=1)
    assert "--feature" in predict("image-row", tmp_path / "t.csv", *flags, code=2)


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_frame_has_the_single_answer(name):
    model, keywords = ConceptModel(built(name).bundle, threads=1), given(name)
    single = model.predict(**keywords)
    row = {key: keywords[key] for key in keywords.keys() - {"features"}}
    row |= keywords.get("features", {}) | {"id": 7}
    found = model.predict(pandas.DataFrame([row, dict.fromkeys(row, "")]))
    assert (found["id"][0], found["decision"][0]) == (7, single.decision)
    concepts = {each: found[f"concept_{each}"][0] for each in single.concepts}
    assert concepts == pytest.approx(single.concepts, abs=1e-4)
    assert ("truncated" in found, "labels" in found) == (name == "text", name == "multi-label")
    if single.interval:
        assert (found["interval_low"][0], found["interval_high"][0]) == pytest.approx(
            single.interval
        )
        assert not found.filter(like="probability").size
    if len(keywords) == 1 and "features" not in keywords:
        assert found["error"][1]
        assert model.predict(list(keywords.values()))["decision"][0] == single.decision


def test_a_frame_describes_its_signals_as_a_table_does():
    model = ConceptModel(built("signal").bundle, threads=1)
    other = 1000 * signal_of(1, 0, rate=2 * RATE)[:, ::-1]
    said = {"signal_rate": 2 * RATE, "signal_channels": "V1; II; I", "signal_unit": "uV"}
    rows = [{"signal": signal_of(1, 0)}, {"signal": other, **said}]
    found = model.predict(pandas.DataFrame([*rows, rows[1] | {"signal_rate": "fast"}]))
    plain, described, _ = found.filter(like="concept_").to_numpy()
    assert described == pytest.approx(plain, abs=0.05)
    assert "`signal_rate` is samples a second" in found["error"][2]


@pytest.mark.parametrize("name", ["number", "text", "signal", "graph", "image-row"])
def test_bench_makes_up_each_kind_of_input(run_command, every_kind, name):
    flags = (
        "--rate",
        40,
        "--duration",
        0.2,
        "--warmup",
        0,
        "--processes",
        1,
        "--timeout",
        PATIENCE_S,
    )
    ended = run_command("bench", "--address", every_kind.address, "--model", name, *flags)
    assert (ended.code, "Left out" in ended.err) == (0, False), ended.out + ended.err
