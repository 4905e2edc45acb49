"""A trained model of signals."""

import numpy as np
import pytest
from PIL import Image
from torch import nn

from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import Recording
from conceptserve_train import TrainConfig, load_run, train
from tests.support.inputs import CHANNELS, input_bundle, signal_of, write_labels, write_wfdb
from tests.support.pretend_gpu import pretend_gpu


@pytest.fixture(scope="module")
def built():
    return input_bundle("signal")


@pytest.fixture(scope="module")
def model(built):
    return ConceptModel(built.bundle)


def test_it_learns_the_concepts_from_few_recordings(built, model):
    assert model.schema.requires == ("input-signal",)
    assert model.schema.signal.channels == CHANNELS
    assert evaluate(built.bundle, built.data).concept_auc > 0.95


def test_the_answer_is_the_same_in_another_format_rate_unit_and_order(model, tmp_path):
    record = model.predict(write_wfdb(tmp_path / "r", signal_of(1, 0, 500), gain=10_000))
    array = 1000 * signal_of(1, 0, 500, rate=250)[:, ::-1] + 300
    other = model.predict(signal=array, rate=250, unit="uV", channels=CHANNELS[::-1])
    assert record.concepts["burst"] > 0.5 > record.concepts["drift"]
    assert other.concepts == pytest.approx(record.concepts, abs=0.02)


def test_the_highlight_is_on_the_stretch_behind_the_concept(built):
    engine = Engine(built.bundle)
    maps = engine.heat_maps(engine.prepare(signal=Recording.of(signal_of(1, 0, 500))))
    (burst,) = maps.concepts[engine.manifest.concepts.index("burst")]
    quarters = [part.mean() for part in np.array_split(burst, 4)]
    assert quarters[3] > 2 * max(quarters[:3])


def test_noise_and_a_wrong_scale_are_flagged(model):
    signal = signal_of(0, 1, 500)
    assert not model.predict(signal).shifted
    assert model.predict(np.random.default_rng(0).normal(size=signal.shape)).shifted
    assert model.predict(1000 * signal).shifted
    assert model.predict(0 * signal).shifted


def test_preview_draws_the_traces_with_and_without_a_model(built, run_command, tmp_path):
    for more in ([], ["--bundle", built.bundle]):
        assert not run_command(
            "preview", built.given["signal"], "--out", tmp_path / "a.png", *more
        ).code
        assert np.asarray(Image.open(tmp_path / "a.png")).min() < 100


def test_it_runs_with_a_gpus_bound_buffers(built, model):
    with pretend_gpu():
        on_gpu = ConceptModel(built.bundle, device="cuda")
    assert on_gpu._engine.graphs.batch_sizes
    expected = model.predict(**built.given).concepts
    assert on_gpu.predict(**built.given).concepts == pytest.approx(expected, abs=1e-5)


def test_a_lower_precision_is_refused_by_name(built, tmp_path):
    with pytest.raises(ConceptError, match="a signal cannot be exported in int8"):
        export(built.run, tmp_path / "low", precision="int8")


def test_a_run_continues_on_arrays_that_their_rows_describe(built, tmp_path):
    records = []
    for row in range(8):
        np.save(tmp_path / f"{row}.npy", 1000 * signal_of(row % 2, row % 2, row, rate=200)[:, ::-1])
        said = {"signal_rate": "200 Hz", "signal_channels": "V1;II;I", "signal_unit": "uV"}
        records.append({"signal": f"{row}.npy", "label": ("well", "ill")[row % 2], **said})
    folders = [built.data, write_labels(tmp_path, records)]
    run = train(folders, tmp_path / "run", TrainConfig(start_from=built.run, epochs=1))
    assert run._record.signal == load_run(built.run)._record.signal
    assert run.metrics["validation"]["concept_auc"] > 0.95


def test_a_module_of_your_own_is_trained(built, tmp_path):
    own = nn.Sequential(nn.Conv1d(3, 8, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1))
    before = own[0].weight.detach().clone()
    train(built.data, tmp_path / "run", TrainConfig(epochs=1), backbone=own)
    assert not own[0].weight.equal(before)
