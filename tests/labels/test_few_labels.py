"""Training on a few labelled rows, and telling a concept from a repetition of the class."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_dataio import read_data
from conceptserve_evaluate import evaluate
from conceptserve_evaluate._measures._metrics import aucs_within_classes, concept_auc
from conceptserve_export import export
from conceptserve_runtime import Schema
from conceptserve_train import TrainConfig, train
from conceptserve_train._few_labels import ConceptDraws, clues_of, filled
from tests.support.inputs import write_labels
from tests.support.tasks import task_config, task_folder
from tests.support.training import TINY_BACKBONE
from tests.support.unlabelled import with_few_labels

SCHEMA = Schema.from_names("ab", ["g::x", "dark", "g::y", "g::z"], ["g"])
NAN = float("nan")
NOISY = [f"x{at}" for at in range(60)]


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 12))
def test_filling_keeps_every_label_and_gives_each_group_one_in_all(seed, labelled):
    torch.manual_seed(seed)
    member, h = torch.eye(3)[torch.randint(3, (40,))], torch.randn(40, 3)
    truth = torch.cat([member[:, :1], (h[:, :1] > 0).float(), member[:, 1:]], dim=1)
    truth[labelled:] = NAN
    truth[-1, 0], truth[-2, 2] = 0, 1  # Parts of a group.
    (result,) = filled(SCHEMA, [(clues_of(SCHEMA, torch.randint(2, (40,)), h, h), truth)])

    known = ~truth.isnan()
    assert result[known].tolist() == truth[known].tolist()
    assert ((result >= 0) & (result <= 1)).all()
    torch.testing.assert_close(result[:, [0, 2, 3]].sum(dim=1), torch.ones(40))


def test_a_concept_follows_the_class_or_the_features_as_its_labels_show():
    torch.manual_seed(0)
    schema, labels = Schema.from_names("ab", ["of class", "seen", "never"]), torch.arange(400) % 2
    h = torch.randn(400, 4)
    h[:, 3] = 7  # A constant column says nothing.
    truth = torch.stack([labels, h[:, 0] > 0, torch.full((400,), NAN)], dim=1).float()
    few = truth.clone()
    few[30:] = NAN
    (result,) = filled(schema, [(clues_of(schema, labels, h, h), few)])
    assert ((result - truth)[30:, :2].abs().mean(dim=0) < torch.tensor([0.12, 0.25])).all()
    assert result[:, 2].isnan().all()


def test_draws_are_answers_that_an_expert_could_give_as_often_as_they_are_likely():
    torch.manual_seed(0)
    likely = torch.tensor([0.2, 0.7, 0.5, 0.3])
    drawn = ConceptDraws(SCHEMA)(likely.repeat(5000, 1))
    assert drawn.unique().tolist() == [0, 1]
    assert (drawn[:, [0, 2, 3]].sum(dim=1) == 1).all()
    torch.testing.assert_close(drawn.mean(dim=0), likely, atol=0.03, rtol=0)
    stated = torch.tensor([[0, NAN, 1, 0], [NAN, 0, NAN, NAN]])
    torch.testing.assert_close(ConceptDraws(SCHEMA)(stated), stated, equal_nan=True)


@settings(max_examples=30)
@given(st.integers(0, 1000))
def test_the_auc_within_classes_counts_the_pairs_of_one_class(seed):
    random = np.random.default_rng(seed)
    truth = random.choice([0, 1, NAN], (60, 1)).astype(np.float32)
    probs, classes = random.integers(0, 5, (60, 1)).astype(np.float32), random.integers(0, 2, 60)
    wins = [
        np.sign(probs[a, 0] - probs[b, 0]) / 2 + 0.5
        for a, b in product(range(60), repeat=2)
        if classes[a] == classes[b] and truth[a, 0] > truth[b, 0]
    ]
    assert aucs_within_classes(truth, probs, classes) == pytest.approx([np.mean(wins)])


def test_labels_that_are_the_same_for_a_whole_class_have_no_auc_within_it():
    classes = np.arange(40) % 2
    truth = classes[:, None].astype(np.float32)
    assert np.isnan(aucs_within_classes(truth, truth, classes)).all()


@pytest.fixture(scope="module")
def species(tmp_path_factory):
    """Six faint classes. The columns show `seen`, and `typical` only goes with the class."""
    random, rows = np.random.default_rng(0), []
    centres = 0.4 * random.standard_normal((6, 60))
    for row in range(1800):
        label, seen = random.integers(6), random.integers(2)
        x = centres[label] + random.standard_normal(60)
        x[:20] += 2 * seen
        bits = {f"bit{at}": (label + 1) >> at & 1 for at in range(3)}
        bits |= {"typical": int(label % 2 != (random.random() < 0.1)), "seen": seen}
        split = ("train", "train", "val", "test")[row % 4]
        rows.append(
            {
                "label": f"k{label}",
                "split": split,
                **bits,
                **dict(zip(NOISY, x.round(2), strict=True)),
            }
        )
    folder = tmp_path_factory.mktemp("species")
    return with_few_labels(write_labels(folder / "all", rows), folder / "few", 40, bits)


@pytest.mark.slow
def test_forty_labelled_rows_teach_the_concepts_and_the_card_says_which_repeat_the_class(
    species, tmp_path
):
    config = TrainConfig(features=NOISY, hidden_layers=(32,), epochs=12, learning_rate=0.01)
    bundle = export(train(species, tmp_path / "run", config), tmp_path / "bundle").path
    result = evaluate(bundle, species, report=tmp_path / "card.html")
    without = train(
        species, tmp_path / "without", config.model_copy(update={"fill_concepts": False})
    )
    test = read_data(species, features=NOISY).split("test")
    unfilled = without._network(torch.tensor(test.features))[0].detach().numpy()

    assert result.concept_auc > max(0.92, concept_auc(test.concepts, unfilled) + 0.015)
    assert result.curve[-1].accuracy > max(0.96, result.task_accuracy)
    within = result.concepts_within_classes
    assert within["bit0"] is None
    assert within["seen"] > 0.95
    assert within["typical"] < 0.6 < 0.75 < result.concepts["typical"]
    card = " ".join((tmp_path / "card.html").read_text().split())
    assert 'typical <span class="tag">repeats the class' in card
    assert card.count('"tag">repeats the class') == 1


@pytest.mark.slow
def test_a_fine_tuned_backbone_learns_from_few_labels_too(image_data, tmp_path):
    data = with_few_labels(image_data, tmp_path / "data", 12, ["red", "blue"])
    (data / "labels.csv").write_text((data / "labels.csv").read_text().replace(",test,", ",val,"))
    config = TrainConfig(**TINY_BACKBONE, epochs=8, batch_size=16, learning_rate=0.005)
    assert train(data, tmp_path / "run", config).metrics["validation"]["concept_auc"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "multi-label"])
def test_so_does_a_model_of_another_task(tmp_path, kind):
    data = with_few_labels(
        task_folder(tmp_path / "all", kind, 750), tmp_path / "few", 40, ["big", "dark"]
    )
    (data / "labels.csv").write_text((data / "labels.csv").read_text().replace(",test,", ",val,"))
    assert (
        train(data, tmp_path / "run", task_config(kind)).metrics["validation"]["concept_auc"] > 0.88
    )
