"""Pictures of no known class are referred, and few familiar ones are."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_export._guard import strangers
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision import Engine, pack_state
from conceptserve_train._data import Samples
from tests.support.training import image_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return image_folder(tmp_path_factory.mktemp("more"), 1000)


@pytest.fixture(scope="module")
def bundle(image_run, data, tmp_path_factory):
    return export(image_run, tmp_path_factory.mktemp("bundles") / "cells", data=data).path


def square(random, red, blue):
    return np.uint8(random.integers(0, 60, (40, 36, 3)) + np.array([150 * red, 80, 150 * blue]))


def test_few_familiar_pictures_are_referred(bundle, data):
    assert evaluate(bundle, data, split="val").referred == pytest.approx(0.038, abs=0.01)
    assert evaluate(bundle, data).referred < 0.09


def test_a_picture_between_the_classes_is_referred_even_after_a_correction(bundle):
    engine, model, random = Engine(bundle, "cpu"), ConceptModel(bundle), np.random.default_rng(0)
    for picture in (square(random, 0.5, 0.5) for _ in range(10)):
        (encoded,) = engine.encode([engine.prepare(picture)])
        assert encoded.outputs["novelty"][0] > 0.5
        first = model.predict(picture)
        for answer in (first, model.intervene(first, {"red": True})):
            assert (answer.refer_reasons, answer.shifted) == (("shifted",), True)
            assert answer.shift_score == pytest.approx(encoded.outputs["novelty"][0])


def test_a_state_from_a_bundle_without_the_score_is_answered(bundle):
    engine = Engine(bundle, "cpu")
    (encoded,) = engine.encode([engine.prepare(square(np.random.default_rng(0), 1, 0))])
    earlier = {name: values for name, values in encoded.outputs.items() if name != "novelty"}
    answer = ConceptModel(bundle).intervene(pack_state(replace(encoded, outputs=earlier)), {})
    assert (answer.label, answer.shift_score) == ("one", earlier["shift_score"][0])


@pytest.mark.parametrize("size", [(8, 8), (9, 31), (128, 96)])
def test_every_stranger_differs_from_every_training_picture(size):
    pictures = np.random.default_rng(0).integers(0, 256, (24, *size, 3), np.uint8)
    train = Samples(pictures.__getitem__, torch.zeros(24, 1), torch.arange(24) % 2)
    made, again = (strangers(train).stack(range(24)).numpy() for _ in range(2))
    assert (made.shape, made.dtype) == (pictures.shape, np.uint8)
    assert (made == again).all()
    assert (made[:, None] != pictures).any(axis=(2, 3, 4)).all()
