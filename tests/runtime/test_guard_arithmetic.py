"""The guard's shortcuts against its formula, written out in float64."""

import numpy as np
import pytest

from conceptserve_runtime._arrays import softmax
from conceptserve_runtime._guard import guard


def formula(before, after, evidence, prior, shift_score, head_weight):
    w = 1 / (1 + np.exp(np.clip(4 * shift_score - 5, -5, 2.5)))
    likelihood = evidence / prior
    foreseen = w * (before * likelihood).sum(axis=-1, keepdims=True)
    trust = foreseen / (foreseen + 1 - w)
    hedged = trust * after + (1 - trust) * evidence + 0.001 / before.shape[-1]
    update = (w * before + (1 - w) * prior) * likelihood**1.25
    answer = hedged**head_weight * update ** (1 - head_weight)
    return answer / answer.sum(axis=-1, keepdims=True), trust[..., 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("head_weight", [0, 0.2, 0.5, 0.8, 1])
@pytest.mark.parametrize(("inputs", "variants"), [(1, 1), (1, 40), (7, 1), (3, 20)])
def test_every_path_gives_the_formula(inputs, variants, head_weight):
    random = np.random.default_rng(0)

    def probabilities(*shape):
        return softmax(3 * random.standard_normal((*shape, 50), np.float32))

    after, evidence = probabilities(2, inputs, variants)
    evidence[..., 0] = 0  # A class that is ruled out.
    shift_score = random.uniform(-1, 3, (inputs, 1, 1)).astype(np.float32)
    parts = (probabilities(inputs, 1), after, evidence, probabilities(1), shift_score)
    exact = [part.astype(np.float64) for part in parts]

    results = guard(*parts, head_weight)
    for result, expected in zip(results, formula(*exact, head_weight), strict=True):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-9)
    assert all(map(np.array_equal, parts, exact)), "The arguments were changed."
