import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
import safetensors.torch
import torch

from conceptserve_runtime import ConceptError
from conceptserve_train import TrainConfig, load_run, train
from conceptserve_train._data import _embeddings
from tests.support.training import FEATURES, TINY_BACKBONE


def weights(run_folder):
    return safetensors.torch.load_file(run_folder / "weights.safetensors")


def same_weights(first, second):
    other = weights(second)
    return all(torch.equal(value, other[name]) for name, value in weights(first).items())


def table(**settings):
    return TrainConfig(**{"features": FEATURES, "epochs": 1, "hidden_layers": (8,), **settings})


def start_training(data, out, *flags):
    arguments = ["train", data, "--out", out, "--features", ",".join(FEATURES), *flags]
    command = [sys.executable, "-m", "conceptserve_cli", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_a_table_is_learned_and_corrections_help(table_run):
    figures = table_run.metrics["validation"]
    assert 0.9 < figures["task_accuracy"] < figures["task_accuracy_all_corrected"]
    assert figures["concept_auc"] > 0.98


def test_images_are_learned(image_run):
    assert image_run.metrics["validation"]["task_accuracy"] > 0.9


def test_a_run_holds_config_metrics_and_weights_and_opens_again(image_run):
    names = {path.name for path in image_run.path.iterdir()}
    again = load_run(image_run.path)
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)

    assert names == {"config.json", "metrics.json", "weights.safetensors"}
    assert again.metrics == image_run.metrics
    torch.testing.assert_close(again._network(images), image_run._network(images))


def test_calibration_is_fitted_unless_switched_off(table_run, table_data, tmp_path):
    plain = weights(train(table_data, tmp_path, table(options={"calibrate": False})).path)
    calibrated = weights(table_run.path)
    for name in ("family.temperature", "family.platt_scale"):
        assert (plain[name] == 1).all()
        assert (calibrated[name] != 1).all()


def test_the_seed_decides_the_weights(table_data, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(table_data, tmp_path / name, table(seed=seed))
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")


def test_training_stops_early_and_keeps_the_best_epoch(table_data, tmp_path):
    settings = {"optimizer": "sgd", "learning_rate": 0.2, "options": {"calibrate": False}}
    run = train(table_data, tmp_path, table(epochs=100, patience=2, **settings))
    epochs = run.metrics["epochs"]
    best = min(epochs, key=lambda epoch: epoch["val_loss"])

    assert len(epochs) == best["epoch"] + 2 < 100
    assert run.metrics["validation"]["task_accuracy"] == pytest.approx(best["val_accuracy"])


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_weights_of_an_uninterrupted_one(table_data, tmp_path, caplog):
    process = start_training(table_data, tmp_path / "killed", "--epochs", 12)
    deadline = time.monotonic() + 120
    while not (tmp_path / "killed/checkpoint.ckpt").exists():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(ConceptError, match="unfinished"):
        load_run(tmp_path / "killed")

    config = TrainConfig(features=FEATURES, epochs=12)
    with caplog.at_level("INFO", "conceptserve_train"):
        resumed = train(table_data, tmp_path / "killed", config)
    whole = train(table_data, tmp_path / "whole", config)

    assert "Resuming after epoch" in caplog.text
    assert [epoch["epoch"] for epoch in resumed.metrics["epochs"]] == list(range(1, 13))
    torch.testing.assert_close(weights(resumed.path), weights(whole.path), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_ddp_trains_on_two_cpu_processes(table_data, tmp_path):
    flags = ("--epochs", 6, "--devices", 2, "--accelerator", "cpu", "--learning-rate", 0.01)
    process = start_training(table_data, tmp_path, *flags)
    log = process.communicate(timeout=300)[1]

    assert process.returncode == 0, log
    assert "DDP on 2 CPU processes" in log
    assert log.count("Epoch 6:") == 1
    assert load_run(tmp_path).metrics["validation"]["task_accuracy"] > 0.9


def test_a_frozen_backbone_keeps_its_weights_and_its_features_are_cached(
    image_run, image_data, tmp_path, monkeypatch
):
    data = shutil.copytree(image_data, tmp_path / "data")
    torch.save(image_run._network.backbone.net.state_dict(), tmp_path / "backbone.pt")
    config = TrainConfig(
        **TINY_BACKBONE, weights=tmp_path / "backbone.pt", freeze_backbone=True, epochs=40
    )
    passes, embed = [], _embeddings._embed
    monkeypatch.setattr(_embeddings, "_embed", lambda *args: passes.append(1) or embed(*args))

    first = train(data, tmp_path / "first", config)
    train(data, tmp_path / "second", config)
    assert len(passes) == 2  # The first run's two splits.
    shutil.copy(data / "images/1.png", data / "images/0.png")
    train(data, tmp_path / "third", config)
    assert len(passes) == 3

    source = weights(image_run.path)
    frozen = {k: v for k, v in weights(first.path).items() if k.startswith("backbone.")}
    assert all(torch.equal(value, source[name]) for name, value in frozen.items())
    assert first.metrics["validation"]["task_accuracy"] > 0.9


@pytest.mark.parametrize("augment", ["rotations", "paper"])
def test_a_torchvision_backbone_trains_with_each_augmentation(image_data, tmp_path, augment):
    settings = {**TINY_BACKBONE, "backbone": "torchvision/shufflenet_v2_x0_5"}
    train(image_data, tmp_path, TrainConfig(**settings, epochs=1, augment=augment))
    assert load_run(tmp_path)._network.neck.mean.shape == (1024,)


def test_an_earlier_run_is_replaced_only_on_request(table_data, tmp_path):
    first = train(table_data, tmp_path, table())
    assert train(table_data, tmp_path, table()).metrics == first.metrics
    with pytest.raises(ConceptError, match=r"different `seed`.*--overwrite"):
        train(table_data, tmp_path, table(seed=5))
    assert load_run(tmp_path).metrics == first.metrics
    assert train(table_data, tmp_path, table(seed=5), overwrite=True).metrics != first.metrics


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--family", "mixcen"], 1, "Did you mean 'mixcem'?"),
        (["--backbone", "resnet81"], 1, "timm has no backbone 'resnet81'"),
        (["--weights", "absent.pt"], 1, "no weights file absent.pt"),
        (["--option", "residual_dropout=2"], 1, "residual_dropout: Input should be less"),
        (["--option", "residual_dropuot=1"], 1, "Did you mean 'residual_dropout'?"),
        (["--epochs", "0"], 2, "epochs: Input should be greater"),
        (["--accelerator", "cuda", "--devices", "64"], 1, "needs 64 GPU(s)"),
    ],
)
def test_a_wrong_setting_is_named(run_command, image_data, tmp_path, flags, code, message):
    result = run_command("train", image_data, "--out", tmp_path / "run", *flags)
    assert result.code == code
    assert message in result.err
    assert not (tmp_path / "run").exists()


def test_a_damaged_training_image_is_named(image_data, tmp_path):
    data = shutil.copytree(image_data, tmp_path / "data")
    (data / "images/1.png").write_text("<html>")
    with pytest.raises(ConceptError, match=r"1\.png: .*decoded"):
        train(data, tmp_path / "run", TrainConfig(**TINY_BACKBONE, epochs=1))


def test_the_ablation_flags_and_a_settings_file_reach_the_run(run_command, table_data, tmp_path):
    (tmp_path / "settings.toml").write_text(f"features = {list(FEATURES)}\nepochs = 9\n")
    flags = ["--no-prior-loss", "--no-residual-dropout", "--no-calibration", "--epochs", 1]
    settings = ["--config", tmp_path / "settings.toml"]
    assert run_command("train", table_data, "--out", tmp_path / "run", *settings, *flags).code == 0

    config = json.loads((tmp_path / "run/config.json").read_text())["config"]
    assert (config["epochs"], config["features"]) == (1, list(FEATURES))
    ablated = {"prior_weight": 0, "residual_dropout": 0, "calibrate": False}
    assert ablated.items() <= config["options"].items()


def test_a_run_from_a_later_release_is_refused_by_name(table_run, tmp_path):
    config = shutil.copytree(table_run.path, tmp_path / "run") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises(ConceptError, match="run format 99"):
        load_run(config.parent)
