"""`conceptserve data prepare sample`."""

import numpy as np
import pytest
from PIL import Image

from conceptserve_dataio import read_data
from conceptserve_dataio._prepare import prepare_sample


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    prepare_sample(folder)
    return folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_the_command_writes_the_same_files_every_time(run_command, sample, tmp_path):
    result = run_command("data", "prepare", "sample", "--out", tmp_path / "data")

    assert result.code == 0
    assert "600 training, 200 validation and 200 test images, 4 classes" in result.out
    assert contents(tmp_path / "data") == contents(sample)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_it_passes_the_check_without_a_notice(run_command, sample, caplog):
    assert run_command("data", "check", sample)[:2] == (0, "No problems in 1000 rows.\n")
    assert "Notice" not in caplog.text


def test_the_concepts_decide_the_class(sample):
    data = read_data(sample)
    concepts = map(tuple, data.concepts)
    pairs = set(zip(concepts, data.labels, strict=True))

    assert len(pairs) == len(dict(pairs)) == 3 * 2 * 2
    assert [group.name for group in data.schema.groups if group.exclusive] == ["nucleus"]


def test_some_images_of_every_class_hide_the_nucleus(sample):
    def has_blue_nucleus(path):
        red, green, blue = np.asarray(Image.open(path), int).transpose(2, 0, 1)
        return (blue > np.maximum(red, green) + 30).any()

    test = read_data(sample).split("test")
    is_hidden = np.array([not has_blue_nucleus(path) for path in test.images])

    assert 0.2 < is_hidden.mean() < 0.4
    assert len(set(test.labels[is_hidden])) == 4


def test_other_data_is_not_overwritten(run_command, tmp_path):
    (tmp_path / "labels.csv").write_text("mine")

    result = run_command("data", "prepare", "sample", "--out", tmp_path)

    assert result.code == 1
    assert "not an empty folder" in result.err
    assert list(contents(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["sample", "download"], "takes none"), (["cub"], "needs the folder")],
)
def test_only_a_download_takes_a_source(run_command, tmp_path, arguments, message):
    result = run_command("data", "prepare", *arguments, "--out", tmp_path / "data")

    assert result.code == 2
    assert message in result.err
    assert not (tmp_path / "data").exists()
