"""A finished run is up to date only for the data that it was trained on."""

import json
import os
import shutil

import pytest
from PIL import Image

from conceptserve_export import export
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_train import TrainConfig, train
from tests.support.training import FEATURES, TINY_BACKBONE

TABLE = TrainConfig(features=FEATURES, epochs=1, hidden_layers=(8,))
# Of `table_folder`: its first training, validation and test row; its label, a concept, a feature.
TRAINING, VALIDATION, TEST = 1, 4, 5
LABEL, CONCEPT, FEATURE = 0, 2, 6


@pytest.fixture(scope="module")
def finished(table_data, tmp_path_factory):
    return train(table_data, tmp_path_factory.mktemp("finished") / "run", TABLE).path


def edited(table_data, folder, row, column):
    rows = [line.split(",") for line in (table_data / "labels.csv").read_text().split()]
    rows[row][column] = next(r[column] for r in rows[1:] if r[column] != rows[row][column])
    (folder / "labels.csv").write_text("\n".join(map(",".join, rows)))
    return folder


@pytest.mark.parametrize(
    ("row", "column", "words"),
    [
        (TRAINING, FEATURE, "different training inputs"),
        (TRAINING, CONCEPT, "a different data set"),
        (VALIDATION, FEATURE, "different validation inputs"),
        (VALIDATION, LABEL, "different validation labels"),
        (VALIDATION, CONCEPT, "different validation labels"),
    ],
)
def test_one_changed_cell_is_seen(finished, table_data, tmp_path, row, column, words):
    with pytest.raises(ConceptError, match=f"{words}.*--overwrite"):
        train(edited(table_data, tmp_path, row, column), finished, TABLE)


def test_a_test_row_does_not_count(finished, table_data, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    metrics = json.loads((run / "metrics.json").read_text())
    assert train(edited(table_data, tmp_path, TEST, FEATURE), run, TABLE).metrics == metrics


def test_a_picture_counts_by_its_content(image_data, tmp_path):
    data = shutil.copytree(image_data, tmp_path / "data")
    config = TrainConfig(**TINY_BACKBONE, epochs=1)
    first = train(data, tmp_path / "run", config)
    os.utime(data / "images/0.png", (0, 0))
    assert train(data, tmp_path / "run", config).metrics == first.metrics

    Image.new("RGB", (36, 40)).save(data / "images/0.png")
    with pytest.raises(ConceptError, match="different training inputs"):
        train(data, tmp_path / "run", config)


@pytest.mark.slow
def test_a_feature_that_varies_only_by_rounding_is_constant(table_data, tmp_path):
    header, *lines = (table_data / "labels.csv").read_text().split()
    rows = [f"{line},{('0.3', '0.30000004')[at % 2]}" for at, line in enumerate(lines)]
    (tmp_path / "labels.csv").write_text("\n".join([f"{header},gain", *rows]))
    config = TABLE.model_copy(update={"features": (*FEATURES, "gain")})
    model = ConceptModel(export(train(tmp_path, tmp_path / "run", config), tmp_path / "b").path)

    row = {"x0": 110_000, "x1": 0, "x2": 1, "x3": 0, "x4": 0}
    usual, nudged = (model.predict(features=row | {"gain": gain}) for gain in (0.3, 0.301))
    assert nudged.probabilities == pytest.approx(usual.probabilities, abs=0.01)


def test_a_run_of_format_1_is_kept_with_a_warning(image_run, image_data, tmp_path, caplog):
    path = shutil.copytree(image_run.path, tmp_path / "run") / "config.json"
    record = json.loads(path.read_text()) | {"format_version": 1}
    del record["digests"], record["allow_missing"], record["config"]["encoding"]
    del record["preprocessing"]["edition"], record["preprocessing"]["sample_ranges"]
    path.write_text(stored := json.dumps(record))

    assert train(image_data, path.parent, image_run._record.config).metrics == image_run.metrics
    assert "a change in them cannot be seen" in caplog.text
    assert path.read_text() == stored
