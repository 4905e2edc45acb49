"""Runs of the families that were revised after release. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

from conceptserve_export import export
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_train import TrainConfig, load_run, train
from conceptserve_train._families import family_options
from tests.support.revised import OPTIONS, answers, config_of, patients

STORED = Path(__file__).parent / "families-v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("family", OPTIONS)
def test_a_run_answers_as_it_did(family):
    assert answers(load_run(STORED / family)) == pytest.approx(EXPECTED[family], abs=1e-4)


@pytest.mark.parametrize("family", OPTIONS)
def test_the_call_that_trained_a_run_still_returns_it(family, tmp_path):
    run = train(patients(), shutil.copytree(STORED / family, tmp_path / "run"), config_of(family))
    assert answers(run) == pytest.approx(EXPECTED[family], abs=1e-4)


@pytest.mark.parametrize("family", OPTIONS)
def test_every_released_option_is_still_taken(family):
    released = json.loads((STORED / family / "config.json").read_text())["config"]["options"]
    assert family_options(family, released).model_dump(mode="json").items() >= released.items()


@pytest.mark.parametrize("family", ["scbm", "autoregressive", "ecbm", "tabcbm", "pcbm-residual"])
def test_a_run_is_continued_in_its_own_edition(family, tmp_path):
    config = TrainConfig(start_from=STORED / family, epochs=1)
    train(patients(), tmp_path, config)
    assert load_run(tmp_path)._network.family.options.edition == 1
    with pytest.raises(ConceptError, match="`edition` cannot change"):
        train(patients(), tmp_path / "b", config.model_copy(update={"options": {"edition": 2}}))


@pytest.mark.slow
def test_a_run_of_a_replaced_model_still_exports(tmp_path):
    model = ConceptModel(export(STORED / "ecbm", tmp_path / "bundle", data=patients()).path)
    row = dict(zip(model._engine.manifest.feature_names, [0.6, 0.4], strict=True))
    answer = model.predict(features=row, corrections={"cough": True}, mode="as-trained")
    assert [*answer.probabilities.values()] == pytest.approx(EXPECTED["ecbm"][6:8], abs=1e-4)
