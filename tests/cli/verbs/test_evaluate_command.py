import json

import pytest

TABLE = """label,split,age,weight,ward,granularity,cell_size,colour::red,colour::blue
basophil,test,0.1,2,north,yes,big,1,0
monocyte,test,-1,0.5,south,no,small,0,0
neutrophil,val,3,1,south,no,medium,0,1
"""


@pytest.fixture
def data(tmp_path):
    (tmp_path / "labels.csv").write_text(TABLE)
    return tmp_path


def test_json_has_the_fixed_fields(run_command, table_bundle, data):
    finished = run_command("evaluate", table_bundle, data, "--json")

    result = json.loads(finished.out)
    assert finished.code == 0
    assert result.keys() >= {"samples", "task_accuracy", "concept_auc", "curve", "curve_auc"}
    assert result["samples"] == 2
    assert result["curve"][0] == {"fraction": 0, "accuracy": result["task_accuracy"]}
    assert 0 <= result["concept_auc"] <= 1


def test_a_split_in_which_no_concept_varies_has_no_auc(run_command, table_bundle, data):
    arguments = ("evaluate", table_bundle, data, "--split", "val")
    assert json.loads(run_command(*arguments, "--json").out)["concept_auc"] is None
    assert "no concept varies" in run_command(*arguments).out


def test_bad_input_is_explained_on_stderr(run_command, table_bundle, image_bundle, data):
    for arguments, cause in [
        ((data, data), "is not a bundle"),
        ((table_bundle, data / "absent"), "no such folder"),
        ((image_bundle, data), "no column 'image'"),
        ((table_bundle, data, "--split", "train"), "no rows in the train split"),
        ((table_bundle, data, "--device", "tpu"), "auto, cpu or cuda"),
    ]:
        finished = run_command("evaluate", *arguments, "--json")
        assert (finished.code, finished.out) == (1, "")
        assert cause in finished.err
