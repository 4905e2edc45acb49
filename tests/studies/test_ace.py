"""A stamp is all that tells two classes apart. ACE must find it."""

import json

import numpy as np
import pytest
from PIL import Image

from conceptserve_export import export
from conceptserve_studies._analyze import _ace
from conceptserve_train import TrainConfig, train
from tests.support.inputs import small_convolutions, write_labels

pytestmark = pytest.mark.slow

STAMP = (250, 240, 10)


def test_the_top_region_is_the_stamp_and_greying_it_costs_more_than_elsewhere(
    run_command, tmp_path, monkeypatch
):
    random, rows = np.random.default_rng(0), []
    for row in range(160):
        blobs = Image.fromarray(random.integers(0, 140, (4, 4, 3), np.uint8)).resize(
            (48, 48), Image.Resampling.BILINEAR
        )
        if row % 2:
            left, top = random.integers(0, 36, 2).tolist()
            blobs.paste(STAMP, (left, top, left + 12, top + 12))
        blobs.save(tmp_path / f"{row}.png")
        rows.append({"image": f"{row}.png", "label": ("plain", "stamped")[row % 2]})
    config = TrainConfig(discover=2, freeze_backbone=True, image_size=48, epochs=3)
    run = train(
        write_labels(tmp_path, rows), tmp_path / "run", config, backbone=small_convolutions()
    )
    bundle, shown, highlighted = export(run, tmp_path / "bundle").path, [], _ace._highlighted
    monkeypatch.setattr(_ace, "_highlighted", lambda p, m: shown.append(p[m]) or highlighted(p, m))

    report = tmp_path / "audit.html"
    finished = run_command("analyze", bundle, tmp_path, "--out", report, "--ace-class", "stamped")
    assert "the data has no concept labels" in finished.out, finished.err
    top = json.loads(report.with_suffix(".json").read_text())["ace"][0]
    assert top["label"] == "stamped"
    assert top["effect"] > max(0.5, 3 * top["random_effect"])
    assert (np.concatenate(shown[:3]) == STAMP).all(axis=1).mean() > 0.6
    assert report.read_text().count('alt="A region of stamped"') == len(shown)
    wrong = run_command("analyze", bundle, tmp_path, "--out", report, "--ace-class", "stampd")
    assert "Did you mean 'stamped'" in wrong.err
