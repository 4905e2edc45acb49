import json

import numpy as np
import pytest

from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_evaluate._answers._answering import Encoded
from conceptserve_evaluate._measures._curve import Expert, PolicySimulator
from conceptserve_evaluate._measures._evaluation import labels_along_curve
from conceptserve_export import export
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision._guard import Mode
from conceptserve_train import TrainConfig, train
from tests.support.digits import NOISY, ROWS
from tests.support.training import FEATURES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    return ConceptModel(DEMO_BUNDLE, device="cpu")


@pytest.fixture(scope="module")
def data(model):
    engine = model._engine
    encodings = engine.graphs.encode(np.stack([engine.prepare(image).array for image in NOISY]))
    labels = np.array([model.schema.classes.index(row.label) for row in ROWS])
    truth = np.eye(10, dtype=np.float32)[[row.digits[:3] for row in ROWS]].reshape(len(ROWS), -1)
    return Encoded(engine.complete(encodings), labels, truth)


@pytest.mark.parametrize("policy", ["ucp", "cctp", "ectp", "coop"])
def test_the_evaluation_asks_what_a_reply_would_suggest(model, data, policy):
    simulator = PolicySimulator(model._engine, policy)
    turns = simulator.turns(data, data.concepts, Mode.GUARDED, 0)
    for image, row, turn in zip(NOISY[:10], ROWS, turns, strict=False):
        said = {}
        while suggestions := model.predict(image, corrections=said, suggest=policy).suggestions:
            said[suggestions[0].group] = row.concepts[suggestions[0].group]
        assert list(said) == [model.schema.groups[index].name for index in turn.argsort()]


def test_no_first_question_beats_the_oracles(model, data):
    def right_after_one(policy):
        arguments = model._engine, data, Mode.GUARDED, Expert(), 0, policy
        return labels_along_curve(*arguments)[1] == data.labels

    oracle = right_after_one("oracle")
    assert all((oracle >= right_after_one(policy)).all() for policy in ("random", "ucp", "ectp"))
    assert oracle.sum() > right_after_one("random").sum()


def test_a_silent_expert_is_asked_about_each_group_once(model, data):
    simulator = PolicySimulator(model._engine, "ectp")
    turns = simulator.turns(data, np.full_like(data.concepts, np.nan), Mode.GUARDED, 0)
    assert (np.sort(turns) == [0, 1, 2]).all()


def test_the_command_follows_a_learned_policy(table_data, tmp_path, run_command):
    config = TrainConfig(family="intcem", features=FEATURES, epochs=1, hidden_layers=(16,))
    bundle = export(train(table_data, tmp_path / "run", config), tmp_path / "bundle").path

    result = json.loads(
        run_command("evaluate", bundle, table_data, "--policy", "learned", "--json").out
    )
    assert (result["policy"], len(result["curve"])) == ("learned", 4)
    assert "oracle" in run_command("evaluate", bundle, table_data, "--policy", "best").err
    row = dict.fromkeys(FEATURES, 1)
    answer = ConceptModel(bundle).predict(features=row, corrections={"big": 1}, suggest="learned")
    assert {each.group for each in answer.suggestions} == {"dark", "shape"}
