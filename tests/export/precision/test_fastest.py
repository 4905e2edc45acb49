"""`--precision auto`. The clock is scripted wherever the choice is tested."""

import pytest

from conceptserve_export import export
from conceptserve_export._bundling import _fastest
from conceptserve_export._bundling._build import Exported
from conceptserve_export._graphs import Backbone
from conceptserve_export._precision import _timing, milliseconds_of
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import PreconditionError
from conceptserve_train._training import TrainingData

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def parts(table_run, table_data):
    record, kind = table_run._record, table_run._input
    manifest = Manifest(**record.task.model_dump(), name="t", family="mixcem", **kind.fields)
    samples = TrainingData.open(table_data, record.config, record).samples("train", kind)
    return Backbone(table_run._network.backbone, manifest, samples), kind, samples


@pytest.mark.parametrize(
    ("int8_ms", "refusal", "built"),
    [
        (2, None, ["int8"]),
        (2, "PARITY_FAILED", ["int8", "fp32"]),
        (3.9, None, ["fp32"]),
        (8, None, ["fp32"]),
    ],
)
def test_it_takes_the_fastest_that_passes(parts, monkeypatch, tmp_path, int8_ms, refusal, built):
    times, tried = {"fp32": 4, "int8": int8_ms}, []
    monkeypatch.setattr(_fastest, "milliseconds_of", lambda w: {b: times[b.precision] for b in w})

    def build(backbone):
        tried.append(backbone.precision)
        if refusal and backbone.precision == "int8":
            raise PreconditionError("It loses too much.", reason=refusal)
        return Exported(tmp_path, None, precision=backbone.precision)

    exported = _fastest.build_fastest(*parts, build)
    assert (tried, exported.precision) == (built, built[-1])
    assert exported.milliseconds == {"fp32": 1, "int8": int8_ms / 4}


def test_the_command_writes_and_names_the_precision_that_it_chose(
    image_run, run_command, monkeypatch, tmp_path, caplog
):
    def int8_wins(work):
        return {each: ms * (each.precision == "fp32") for each, ms in milliseconds_of(work).items()}

    monkeypatch.setattr(_fastest, "milliseconds_of", int8_wins)
    result = run_command("export", image_run.path, "--out", tmp_path / "b", "--precision", "auto")
    assert "(int8, " in result.out, result.err
    assert "Milliseconds an input: fp32 " in caplog.text
    assert ConceptModel(tmp_path / "b").schema.precision == "int8"


def test_another_precision_is_refused_by_name(table_run, tmp_path):
    with pytest.raises(ConceptError, match="fp32, fp16, int8 or auto, not 'fast'"):
        export(table_run, tmp_path / "b", precision="fast")


def test_each_piece_of_work_gets_its_own_time(monkeypatch):
    clock = [0.0]

    def taking(seconds):
        return lambda: clock.append(clock[-1] + seconds)

    monkeypatch.setattr(_timing, "perf_counter", lambda: clock[-1])
    times = milliseconds_of({"quick": taking(0.002), "slow": taking(0.5)})
    assert times == pytest.approx({"quick": 2, "slow": 500})
