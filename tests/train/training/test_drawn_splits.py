"""Training, export and evaluation agree on the drawn splits, for new runs and for released ones."""

import json

import pytest

from conceptserve_dataio import read_data, read_data_for
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime import ConceptModel
from conceptserve_train import TrainConfig, train
from conceptserve_train._training import _setup
from tests.support.training import FEATURES

pytestmark = pytest.mark.slow

CONFIG = TrainConfig(family="cbm", features=FEATURES, epochs=1, hidden_layers=(8,))


@pytest.mark.parametrize("is_new", [True, False])
def test_a_run_keeps_its_draw(table_data, tmp_path, monkeypatch, is_new):
    rows = [line.split(",") for line in (table_data / "labels.csv").read_text().split()]
    (tmp_path / "labels.csv").write_text("\n".join(",".join(r[:1] + r[2:]) for r in rows))
    with monkeypatch.context() as patch:
        if not is_new:
            patch.setattr(_setup, "_draws_stable_splits", lambda *_: False)
        first = train(tmp_path, run := tmp_path / "run", CONFIG)
    if not is_new:
        record = json.loads((run / "config.json").read_text())
        del record["stable_splits"]
        (run / "config.json").write_text(json.dumps(record))
    expected = read_data(tmp_path, features=FEATURES, stable_splits=is_new)

    assert train(tmp_path, run, CONFIG).metrics == first.metrics
    continued = train(tmp_path, tmp_path / "next", TrainConfig(start_from=run, epochs=1))
    assert continued._record.truth_digest == first._record.truth_digest
    bundle = export(run, tmp_path / "bundle").path
    on_val = evaluate(bundle, tmp_path, split="val", mode="as-trained")
    assert on_val.samples == len(expected.split("val"))
    assert on_val.task_accuracy == pytest.approx(first.metrics["validation"]["task_accuracy"])
    for_model = read_data_for(tmp_path, ConceptModel(bundle).schema, FEATURES)
    assert (for_model._splits == expected._splits).all()
