"""`predict` on folders and tables, and the files that `--out` writes."""

import csv
import json
import sys

import openpyxl
import pandas
import pytest

from conceptserve_runtime import ConceptModel
from tests.support.bundles import ROW, picture
from tests.support.clinic import clinic_bundle

TABLE = """id,visit,label,age,weight,ward,note
007,1.0,x,0.6,-1.5,south,=1+1
008,2.0,x,old,1,north,Müller
009,3.0,x,1
010,4.0,x,"1,234",1,north,
011,5.0,x,2,1,north,
"""


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def table(tmp_path):
    (tmp_path / "rows.csv").write_text(TABLE, "utf-8")
    return tmp_path / "rows.csv"


@pytest.mark.parametrize("source", ["bundle", "server"])
def test_a_table_keeps_its_ids_and_its_good_rows(run_command, table, table_bundle, source, request):
    flags = ("--bundle", table_bundle)
    if source == "server":
        address = request.getfixturevalue("folder_server").address
        flags = ("--address", address, "--model", "patients")
    finished = run_command("predict", table, *flags, "--out", out := table.with_name("out.csv"))
    rows, expected = read_csv(out), ConceptModel(table_bundle).predict(features=ROW)

    assert (finished.code, finished.out) == (1, "")
    assert "5 row(s)" in finished.err
    assert [row["id"] for row in rows] == ["007", "008", "", "010", "011"]
    assert [bool(row["error"]) for row in rows] == [False, True, True, False, False]
    assert [row["refer"] for row in rows] == ["false", "true", "true", "false", "false"]
    first = rows[0]
    assert (first["visit"], first["input_label"], first["note"]) == ("1.0", "x", "'=1+1")
    assert (first["decision"], rows[1]["note"]) == (expected.decision, "Müller")
    for name, probability in expected.probabilities.items():
        assert float(first[f"probability_{name}"]) == pytest.approx(probability, abs=1e-6)


@pytest.mark.parametrize(
    ("cells", "kept"), [("0 1", [None, None]), ("1 2", [None, None]), ("712 9", ["712", "9"])]
)
def test_an_unnamed_first_column_is_kept_unless_it_counts_the_rows(
    run_command, table_bundle, tmp_path, cells, kept
):
    rows = "".join(f"{cell},1,2,north\n" for cell in cells.split())
    (table := tmp_path / "rows.csv").write_text(f",age,weight,ward\n{rows}")
    run_command("predict", table, "--bundle", table_bundle, "--out", out := tmp_path / "out.csv")
    assert [row.get("index") for row in read_csv(out)] == kept


def test_a_workbooks_id_keeps_the_zeros_that_its_cell_shows(run_command, table_bundle, tmp_path):
    book = openpyxl.Workbook()
    for row in (["mrn", "age", "weight", "ward"], [712, 1, 2, "north"]):
        book.active.append(row)
    book.active["A2"].number_format = "000000"
    book.save(path := tmp_path / "rows.xlsx")
    line = json.loads(run_command("predict", path, "--bundle", table_bundle, "--json").out)
    assert (line["columns"], "error" in line) == ({"mrn": "000712"}, False)


def test_an_ambiguous_number_costs_only_its_row(run_command, table, table_bundle):
    table.write_text('age,weight,ward\n"1,234",1,north\n2,1,north\n')
    printed = run_command("predict", table, "--bundle", table_bundle, "--json").out
    doubtful, plain = map(json.loads, printed.splitlines())
    assert (doubtful["error"]["reason"], "error" in plain) == ("AMBIGUOUS_NUMBER", False)


def test_parquet_keeps_types_in_and_out(run_command, table_bundle, tmp_path):
    given = pandas.DataFrame([ROW | {"id": "007", "bed": 3, "note": "=1+1"}] * 2)
    given.to_parquet(source := tmp_path / "rows.parquet")
    out = tmp_path / "out.parquet"
    assert run_command("predict", source, "--bundle", table_bundle, "--out", out).code == 0

    found = pandas.read_parquet(out)
    pandas.testing.assert_frame_equal(found[["id", "bed", "note"]], given[["id", "bed", "note"]])
    assert found["refer"].dtype == bool
    assert {*found["label"]} == {ConceptModel(table_bundle).predict(features=ROW).label}


def test_without_the_extra_csv_works_and_parquet_says_what_to_install(
    run_command, table, table_bundle, monkeypatch
):
    for module in ("pandas", "pyarrow", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, module, None)
    command = ("predict", table, "--bundle", table_bundle, "--out")
    assert "pip install '.[tables]'" in run_command(*command, table.with_suffix(".parquet")).err
    run_command(*command, table.with_name("out.csv"))
    assert len(read_csv(table.with_name("out.csv"))) == 5


def test_a_folder_gives_its_pictures_or_else_its_table(run_command, image_bundle, tmp_path):
    folder, out = tmp_path / "slides", tmp_path / "out.csv"
    (folder / "day 2").mkdir(parents=True)
    files = {"a.PNG": picture(1), "bad.jpg": b"", "day 2/b.png": picture(2)}
    for name, content in {**files, ".hidden.png": b"", "notes.txt": b"Hello"}.items():
        (folder / name).write_bytes(content)
    run_command("predict", folder, "--bundle", image_bundle, "--out", out)
    by_folder = read_csv(out)
    assert [row["file"] for row in by_folder] == [str(folder / name) for name in files]
    assert [bool(row["error"]) for row in by_folder] == [False, True, False]

    (folder / "labels.csv").write_text("slide,image\n01,day 2\\b.png\n02,\n03,a.png\n")
    run_command("predict", folder, "--bundle", image_bundle, "--out", out)
    assert [(row["slide"], row["concept_granularity"]) for row in read_csv(out)] == [
        ("01", by_folder[2]["concept_granularity"]),
        ("02", ""),
        ("03", by_folder[0]["concept_granularity"]),
    ]


def test_bad_places_are_named_and_the_input_survives(run_command, table, table_bundle, tmp_path):
    command = ("predict", "--bundle", table_bundle)
    (tmp_path / "empty").mkdir()
    assert "holds no tables" in run_command(*command, tmp_path / "empty").err
    assert "one of the inputs" in run_command(*command, table, "--out", table).err
    assert run_command(*command, table, "--out", tmp_path / "out.xlsx").code == 2
    assert "not written" in run_command(*command, tmp_path / "absent.csv", "--out", table).err
    assert table.read_text("utf-8") == TABLE


def test_an_interrupted_run_saves_its_rows_under_another_name(
    run_command, table, table_bundle, monkeypatch
):
    def predict(self, features, **others):
        if features["age"] == 2:
            raise KeyboardInterrupt
        return real(self, features=features, **others)

    real = ConceptModel.predict
    monkeypatch.setattr(ConceptModel, "predict", predict)
    (out := table.with_name("out.csv")).write_text("Yesterday's.")
    assert run_command("predict", table, "--bundle", table_bundle, "--out", out).code == 130
    assert out.read_text() == "Yesterday's."
    assert len(read_csv(table.with_name("out-unfinished.csv"))) == 4


def test_a_referral_is_shown_with_its_feature(run_command, tmp_path):
    row = [f"--feature={name}={value}" for name, value in (ROW | {"age": -5}).items()]
    command = ("predict", *row, "--bundle", clinic_bundle(tmp_path / "bundle"))
    line = json.loads(run_command(*command, "--json").out)
    assert (line["refer"], line["out_of_range"]) == (True, ["age"])
    assert "out_of_range" in line["refer_reasons"]
    text = run_command(*command).out
    assert f"Decision: {line['decision']}\n  Refer to a person: " in text
    assert "Far outside the training range: age" in text
