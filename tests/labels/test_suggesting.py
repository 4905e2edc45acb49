"""`data suggest` chooses rows, and `data merge` brings their answers back."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from conceptserve_dataio import read_data, read_data_for
from conceptserve_dataio._labelling import merge_answers, write_worklist
from conceptserve_runtime import ConceptError, Schema
from conceptserve_train._few_labels import clues_of, rows_to_label
from tests.labels.test_class_folders import class_folders
from tests.support.inputs import signal_folder, text_folder, write_labels
from tests.support.training import FEATURES
from tests.support.unlabelled import with_few_labels

CONCEPTS = ["big", "dark", "shape"]


def table_of(folder, **options):
    return pd.read_csv(
        folder / "labels.csv", dtype=str, keep_default_na=False, encoding="utf-8-sig", **options
    )


@pytest.fixture
def few(table_data, tmp_path):
    return with_few_labels(table_data, tmp_path / "few", 30, CONCEPTS)


def test_the_first_picks_are_one_of_each_kind_that_has_no_label_yet():
    torch.manual_seed(0)
    kinds = torch.arange(300) % 6
    h = torch.eye(6)[kinds] + 0.05 * torch.randn(300, 6)
    schema, concepts = Schema.from_names("ab", ["c"]), torch.full((300, 1), torch.nan)
    is_labelled = (kinds < 2) & (torch.arange(300) < 90)
    concepts[is_labelled, 0] = kinds[is_labelled].float()
    clues = clues_of(schema, torch.zeros(300, dtype=torch.int64), h, h)
    assert sorted(kinds[rows_to_label(schema, clues, concepts, ~is_labelled, 4, 0)]) == [2, 3, 4, 5]


def test_it_names_unlabelled_training_rows_by_their_place_in_the_table(run_command, table_run, few):
    def suggested(count):
        finished = run_command("data", "suggest", table_run.path, few, "--count", count, "--json")
        return json.loads(finished.out)

    table, rows = table_of(few), suggested(20)["rows"]
    assert len({*rows}) == 20
    assert {*table.split[rows]} == {"train"}
    assert {*table.big[rows]} == {""}
    assert suggested(5) == {"rows": rows[:5], "unlabelled": 570}
    assert (
        f"row {rows[0] + 2}\n"
        in run_command("data", "suggest", table_run.path, few, "--count", 1).out
    )


def test_it_gives_what_is_left_and_says_when_nothing_is(
    run_command, table_run, table_data, tmp_path
):
    nearly = with_few_labels(table_data, tmp_path / "nearly", 597, CONCEPTS)
    found = run_command("data", "suggest", table_run.path, nearly, "--count", 9, "--json")
    assert len(json.loads(found.out)["rows"]) == 3
    done = run_command("data", "suggest", table_run.path, table_data, "--count", 9)
    assert (done.code, done.out) == (0, "Every training row has its concept labels.\n")


def test_answers_typed_into_the_worklist_reach_their_rows_in_a_sorted_table(
    run_command, table_run, table_data, few, tmp_path
):
    todo, out = tmp_path / "todo", tmp_path / "more"
    asked = run_command(
        "data", "suggest", table_run.path, few, "--count", 10, "--out", todo, "--json"
    )
    rows, truth, answers = json.loads(asked.out)["rows"], table_of(table_data), table_of(todo)
    answers[CONCEPTS] = (
        truth.loc[rows, CONCEPTS].replace({"0": "No", "1": "yes", "tall": "Tall"}).to_numpy()
    )
    answers.loc[0, "label"] = "a" if truth.label[rows[0]] != "a" else "b"
    answers.to_csv(todo / "labels.csv", index=False, sep=";")
    before = table_of(few)
    before[::-1].to_csv(few / "labels.csv", index=False)

    merged = run_command("data", "merge", table_run.path, few, todo, "--out", out)
    assert "10 row(s)" in merged.out
    assert "1 answer(s) have another label" in merged.out
    before.loc[rows, CONCEPTS] = truth.loc[rows, CONCEPTS]
    pd.testing.assert_frame_equal(table_of(out), before[::-1].reset_index(drop=True))
    assert (
        "already exists"
        in run_command("data", "merge", table_run.path, few, todo, "--out", few).err
    )


def test_the_desks_export_counts_confirmed_cases_and_sure_answers(few, tmp_path, caplog):
    data = read_data(few, features=FEATURES)
    rows = np.flatnonzero(np.isnan(data.concepts[:, 0]))[:2]
    write_worklist(data.take(rows), tmp_path / "todo")
    first, second = table_of(tmp_path / "todo").case_id
    (tmp_path / "desk.csv").write_text(
        "case_id,status,label,corrections\n"
        f"{first},confirmed,a,shape::round=yes; big=no; dark=cannot-judge\n"
        f"{second},open,,big=yes\nsomeone,confirmed,a,big=yes\n"
    )
    assert merge_answers(data, [tmp_path / "desk.csv"], tmp_path / "out", None).rows == 1
    concepts = read_data(tmp_path / "out", features=FEATURES).concepts[rows]
    np.testing.assert_array_equal(concepts, [[0, np.nan, 0, 1, 0], [np.nan] * 5])
    assert "1 case(s) of" in caplog.text
    assert "such as 'someone'" in caplog.text


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ("case_id,big\nrow-0,1\n", "no case, such as 'row-0', is a row"),
        ("case_id,big\nrow-0,\n", "no concept is given"),
        ("label,big\na,1\n", "no column 'case_id'"),
    ],
)
def test_answers_that_fit_no_row_write_nothing(few, tmp_path, answers, message):
    (tmp_path / "answers.csv").write_text(answers)
    with pytest.raises(ConceptError, match=message):
        merge_answers(
            read_data(few, features=FEATURES), [tmp_path / "answers.csv"], tmp_path / "out", None
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("make", [class_folders, text_folder, signal_folder])
def test_a_merged_copy_has_the_same_inputs_and_splits_and_takes_new_concepts(tmp_path, make):
    data = read_data(make(tmp_path / "data"), discover=1, stable_splits=True)
    write_worklist(data.take([5, 2]), todo := tmp_path / "todo")
    copies = read_data_for(todo, data.schema)._sources
    assert [each.digest() for each in copies] == [data._sources[at].digest() for at in (5, 2)]

    table_of(todo).assign(odd=["yes", "no"]).to_csv(todo / "labels.csv", index=False)
    merge_answers(data, [todo], out := tmp_path / "deeper" / "out", None)
    merged = read_data(out, concepts=["odd"])
    assert [each.stamp() for each in merged._sources] == [each.stamp() for each in data._sources]
    assert merged._splits.tolist() == data._splits.tolist()
    assert merged.concepts[[5, 2], 0].tolist() == [1, 0]


def test_a_copy_of_a_german_table_has_the_same_numbers(tmp_path):
    rows = "".join(f"{at},234;=Ärger {at % 2};\n" for at in range(1, 9))
    (tmp_path / "labels.csv").write_text(f"dosis;label;groß\n0,5;=Ärger 0;1\n{rows}", "cp1252")
    data = read_data(tmp_path, features=["dosis"], encoding="cp1252")
    write_worklist(data.take([1]), todo := tmp_path / "todo")
    table_of(todo, sep=";").assign(groß="no").to_csv(
        todo / "labels.csv", index=False, sep=";", encoding="cp1252"
    )
    merge_answers(data, [todo], tmp_path / "out", "cp1252")

    merged = read_data(tmp_path / "out", features=["dosis"], encoding="cp1252")
    assert (merged.features.tolist(), merged.schema) == (data.features.tolist(), data.schema)
    assert merged.concepts[:2, 0].tolist() == [1, 0]
    assert ";=" not in (tmp_path / "out/labels.csv").read_text()


def test_an_answer_is_for_one_patient_even_if_another_has_the_same_features(tmp_path):
    rows = [
        {"x": at // 2, "label": "ab"[at % 2], "subject": f"P{at}", "dry; red": ""}
        for at in range(6)
    ]
    rows[0]["dry; red"] = "no"
    data = read_data(write_labels(tmp_path, rows), features=["x"])
    write_worklist(data.take([1]), tmp_path / "todo")
    ((case_id, subject),) = table_of(tmp_path / "todo")[["case_id", "subject"]].to_numpy()
    (tmp_path / "desk.csv").write_text(
        f"case_id,status,corrections\n{case_id},confirmed,dry; red=yes\n"
    )
    merge_answers(data, [tmp_path / "desk.csv"], tmp_path / "out", None)
    assert subject == "P1"
    assert list(table_of(tmp_path / "out")["dry; red"]) == ["no", "yes", "", "", "", ""]
