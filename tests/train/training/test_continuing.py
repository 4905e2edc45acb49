"""`train OLD NEW --from RUN`, and the loggers."""

import csv
import json
import sqlite3
import sys
import time
from contextlib import closing
from unittest.mock import Mock

import pytest

from conceptserve_export import export
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_train import TrainConfig, load_run, train
from tests.support.training import FEATURES, image_folder

pytestmark = pytest.mark.slow


def new_site(table_data, folder):
    """Labels and no concepts, from a place where a high `x1` always means the class a."""
    with (table_data / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["label"] != "a"][:400]
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["label", *FEATURES], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(row | {"label": "a", "x1": float(row["x1"]) + 4} for row in rows)
    return folder


def test_a_run_goes_on_from_its_weights(table_run, table_data, tmp_path):
    config = TrainConfig(start_from=table_run.path, epochs=1, learning_rate=1e-9)
    run = train(table_data, tmp_path / "next", config)
    assert run.metrics["validation"] == pytest.approx(table_run.metrics["validation"], abs=0.01)
    assert run._record.config.hidden_layers == (32,)


def test_new_cases_without_concepts_are_learned_and_the_old_kept(
    table_run, table_data, run_command, tmp_path
):
    new, out = new_site(table_data, tmp_path / "new"), tmp_path / "next"
    command = ("train", table_data, new, "--from", table_run.path, "--out", out, "--epochs", 15)
    done = run_command(*command)
    assert done.code == 0, done.err
    exported = export(out, tmp_path / "bundle")
    assert exported.parity.samples > 200 + 30
    assert load_run(out).metrics["validation"]["concept_auc"] > 0.95

    model, tall = ConceptModel(exported.path), dict(zip(FEATURES, (1e5, 0, 0, 0, 1), strict=True))
    assert model.predict(features=tall).label == "c"
    assert model.predict(features=tall | {"x1": 4.5}).label == "a"

    weights = (out / "weights.safetensors").read_bytes()
    assert run_command(*command).code == 0
    assert (out / "weights.safetensors").read_bytes() == weights
    assert "different" in run_command("train", table_data, *command[3:]).err


def test_a_model_of_images_keeps_its_preparation(image_run, tmp_path):
    config = TrainConfig(start_from=image_run.path, epochs=1)
    run = train(image_folder(tmp_path / "new", 40), tmp_path / "next", config)
    assert run._record.preprocessing == image_run._record.preprocessing
    assert run.metrics["validation"]["task_accuracy"] > 0.7


def test_what_cannot_continue_is_refused(table_run, table_data, tmp_path):
    start = {"start_from": table_run.path}
    with pytest.raises(ConceptError, match="`family` cannot be 'cbm'"):
        train(table_data, tmp_path / "a", TrainConfig(family="cbm", **start))
    with pytest.raises(ConceptError, match="each of them once"):
        train([table_data, table_data], tmp_path / "b", TrainConfig(**start))
    with pytest.raises(ConceptError, match="kept as it is"):
        train(table_data, table_run.path, TrainConfig(**start), overwrite=True)
    assert load_run(table_run.path)


def test_tensorboard_gets_each_epoch(table_data, tmp_path, monkeypatch):
    from tensorboardX import event_file_writer
    from tensorboardX.proto.event_pb2 import Event

    # A file is named by the second, and a short run can end within one.
    monkeypatch.setattr(event_file_writer, "time", Mock(wraps=time, time=lambda: 1.8e9))
    config = TrainConfig(features=FEATURES, epochs=2, logger="tensorboard")
    run, logged = train(table_data, tmp_path / "run", config), {}
    for file in (run.path / "tensorboard").glob("events.*"):
        content = file.read_bytes()
        while content:  # A length, its checksum, an event, and its checksum.
            end = 12 + int.from_bytes(content[:8], "little")
            event, content = Event.FromString(content[12:end]), content[end + 4 :]
            logged |= {(each.tag, event.step): each.simple_value for each in event.summary.value}
    for epoch in run.metrics["epochs"]:
        assert logged["val_loss", epoch["epoch"]] == pytest.approx(epoch["val_loss"])
    assert logged["final_concept_auc", 2] == pytest.approx(run.metrics["validation"]["concept_auc"])


def test_mlflow_gets_the_settings_and_each_epoch(table_data, run_command, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    flags = ("--features", ",".join(FEATURES), "--epochs", 2, "--logger", "mlflow")
    assert run_command("train", table_data, "--out", tmp_path, *flags).code == 0
    epochs = json.loads((tmp_path / "metrics.json").read_text())["epochs"]
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        query = "SELECT value FROM metrics WHERE key = 'val_loss' ORDER BY step"
        assert [v for (v,) in database.execute(query)] == [each["val_loss"] for each in epochs]
        assert ("family", "mixcem") in database.execute("SELECT key, value FROM params").fetchall()
        assert database.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]


def test_a_missing_logger_names_its_extra(table_data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(ConceptError, match=r"pip install '\.\[mlflow\]'"):
        train(table_data, tmp_path, TrainConfig(features=FEATURES, logger="mlflow"))
