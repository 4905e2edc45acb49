"""`ConceptModel.predict` on a DataFrame or a list."""

import sys

import numpy as np
import pandas
import pytest

from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._onnx._graphs import Graphs
from tests.support.bundles import ROW, picture
from tests.support.clinic import clinic_bundle, clinic_rows, features_of


def test_a_frame_gets_the_single_answers_in_batches_under_its_index(tmp_path, monkeypatch):
    rows = clinic_rows(bundle := clinic_bundle(tmp_path / "bundle"))[:70]
    model, corrections = ConceptModel(bundle), {"shock": True}
    singles = [model.predict(features=features_of(row), corrections=corrections) for row in rows]
    given = pandas.DataFrame(rows, index=pandas.Index([5, 3] * 35, name="bed"))
    before, sizes, encode = given.copy(), [], Graphs.encode
    monkeypatch.setattr(Graphs, "encode", lambda self, x: sizes.append(len(x)) or encode(self, x))
    found = model.predict(given, corrections=iter(corrections.items()))

    assert sizes == [32, 32, 6]
    pandas.testing.assert_frame_equal(given, before)
    pandas.testing.assert_series_equal(found["id"], given["id"])
    assert found["input_label"].tolist() == given["label"].tolist()
    assert "age" not in found
    for name in ("label", "decision", "refer"):
        assert found[name].tolist() == [getattr(answer, name) for answer in singles]
    risks = [answer.probabilities["died"] for answer in singles]
    assert found["probability_died"].tolist() == pytest.approx(risks, abs=1e-6)


def test_a_bad_row_fails_alone(table_bundle):
    model, huge = ConceptModel(table_bundle), ROW | {"age": 3e38, "weight": 3e38}
    rows = [
        ROW | {"id": 7},
        ROW | {"ward": "west"},
        huge,
        {"age": 1},
        ROW | {"age": pandas.NA},
        ROW,
    ]
    found = model.predict(rows)

    causes = ["cannot be 'west'", "not finite", "features are missing", "has no value"]
    assert all(cause in error for cause, error in zip(causes, found["error"][1:5], strict=True))
    assert found["refer"].tolist() == [False, True, True, True, True, False]
    assert found["label"][[0, 5]].tolist() == [model.predict(features=ROW).label] * 2
    assert repr(found["id"][0]) == "7"


def test_pictures_come_as_paths_bytes_arrays_or_a_column(image_bundle, tmp_path):
    (path := tmp_path / "cell.png").write_bytes(picture())
    model, black = ConceptModel(image_bundle), np.zeros((8, 8, 3), np.uint8)
    found = model.predict([path, picture(), black, tmp_path / "absent.png", 7])
    expected = [model.predict(each).concepts["granularity"] for each in (path, path, black)]

    assert found["concept_granularity"][:3].tolist() == pytest.approx(expected, abs=1e-6)
    assert found["error"].notna().tolist() == [False] * 3 + [True] * 2
    assert found["image"][0] == str(path)
    column = pandas.DataFrame({"Image": [path, path], "frame": [0, None]}, index=["a", "b"])
    for given in (column, column["Image"]):
        assert model.predict(given)["concept_granularity"]["b"] == pytest.approx(expected[0])


def test_no_rows_give_the_same_columns(table_bundle):
    model = ConceptModel(table_bundle)
    assert list(model.predict([]).columns) == list(model.predict([ROW]).columns)


def test_a_frame_may_be_given_as_the_features(table_bundle):
    model, given = ConceptModel(table_bundle), pandas.DataFrame([ROW] * 2)
    pandas.testing.assert_frame_equal(model.predict(features=given), model.predict(given))


def test_what_is_wrong_for_every_row_is_raised(table_bundle, monkeypatch):
    model = ConceptModel(table_bundle)
    with pytest.raises(ConceptError, match=r"lacks these columns: \['ward'\]"):
        model.predict(pandas.DataFrame([ROW]).drop(columns="ward"))
    with pytest.raises(ConceptError, match="Did you mean 'granularity'"):
        model.predict([ROW], corrections={"granularty": True})
    with pytest.raises(ConceptError, match="rows that are dicts"):
        model.predict([[1, 2, 3]])
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ConceptError, match="the `tables` extra"):
        model.predict([ROW])
