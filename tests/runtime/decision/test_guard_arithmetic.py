"""The guard's shortcuts against its formula, written out in float64."""

import numpy as np
import pytest

from conceptserve_runtime import Schema
from conceptserve_runtime._decision._corrections import Beliefs
from conceptserve_runtime._decision._guard import Guard
from conceptserve_runtime._decision._tasks import ClassTask


def formula(before, after, evidence, prior, shift_score, surprise, head_weight, least):
    r = np.clip(1 / (1 + np.exp(4 * shift_score - 5)), least, 0.993)
    news = 1 - np.exp(-4 * surprise)
    w, likelihood = 1 - (1 - r) * news, evidence / prior
    foreseen = w * (before * likelihood).sum(axis=-1, keepdims=True)
    trust = foreseen / (foreseen + 1 - w)
    hedged = trust * after + (1 - trust) * evidence + 0.001 * news / before.shape[-1]
    hint = (before + 1e-12) ** 0.125 * prior**0.875
    hint /= hint.sum(axis=-1, keepdims=True)
    update = (w * before + (1 - w) * hint) * likelihood**1.25
    weighed = hedged**head_weight * update ** (1 - head_weight)
    kept = r * (1 - news)
    answer = kept * after + (1 - kept) * weighed / weighed.sum(axis=-1, keepdims=True)
    return answer, (kept + (1 - kept) * trust)[..., 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("head_weight", [0, 0.2, 0.5, 0.8, 1])
@pytest.mark.parametrize(("inputs", "variants"), [(1, 1), (1, 40), (7, 1), (3, 20)])
@pytest.mark.parametrize("least", [0.02, 0.993])
def test_every_path_gives_the_formula(inputs, variants, head_weight, least):
    random = np.random.default_rng(0)

    def probabilities(*shape):
        return ClassTask.link(3 * random.standard_normal((*shape, 50), np.float32))

    after, evidence = probabilities(2, inputs, variants)
    evidence[..., 0] = 0  # A class that is ruled out.
    shift_score = random.uniform(-1, 3, (inputs, 1, 1)).astype(np.float32)
    surprise = random.exponential(0.5, (inputs, variants, 1)).astype(np.float32)
    parts = (probabilities(inputs, 1), after, evidence, probabilities(1), shift_score, surprise)
    exact = [part.astype(np.float64) for part in parts]

    results = Guard(head_weight, least).weigh(*parts)
    for result, expected in zip(results, formula(*exact, head_weight, least), strict=True):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-7)
    assert all(map(np.array_equal, parts, exact)), "The arguments were changed."


@pytest.mark.parametrize("head_weight", [0.2, 1])
def test_confirming_a_belief_keeps_it_even_where_a_flag_lowers_trust(head_weight):
    belief, prior, evidence = np.float32([[[0.9, 0.1]], [[0.25, 0.75]], [[0.35, 0.65]]])
    guard, far = Guard(head_weight, 0.02), np.float32([[9]])
    confirmed, _ = guard.weigh(belief, belief, evidence, prior, far, np.float32([[0.01]]))
    contradicted, _ = guard.weigh(belief, belief, evidence, prior, far, np.float32([[1]]))
    assert confirmed[0, 0] > 0.85
    assert contradicted[0, 0] < 0.6


@pytest.mark.parametrize("seed", range(20))
def test_a_lone_row_is_as_surprising_as_in_a_batch(seed):
    schema = Schema.from_names("ab", ["x::1", "x::2", "x::3", "y", "z"], ["x"])
    predicted, values, said = np.random.default_rng(seed).random((3, 2, 5), np.float32)
    parts, beliefs = (predicted, said.round(), values), Beliefs(schema)
    alone = beliefs.surprise(*(part[:1] for part in parts))
    assert alone == pytest.approx(beliefs.surprise(*parts)[:1], abs=1e-6)
