"""Chooses, on validation data, how the guard blends the corrected head with Bayes' rule.

Where the class causes the concepts, as with a bird's plumage, Bayes' rule does best. Where the
concepts cause the class, as with a sum of digits, one of them says little, and only the head can
combine it with the rest.
"""

from collections.abc import Mapping

import numpy as np

from conceptserve_evaluate._answering import head_outputs
from conceptserve_evaluate._experts import Expert
from conceptserve_runtime._arrays import Floats, softmax
from conceptserve_runtime._graphs import Graphs
from conceptserve_runtime._guard import guard
from conceptserve_train._samples import Samples

_CANDIDATES = (0.2, 0.5, 0.8, 1.0)
_CORRECTED_SHARES = (0.25, 0.5, 0.75, 1.0)
# A lower weight is safer under shift, so it may cost this much accuracy on clean data.
_ALLOWANCE = 0.005


def choose_head_weight(graphs: Graphs, encodings: Mapping[str, Floats], val: Samples) -> float:
    """The lowest weight that does about as well as the best, with two kinds of expert."""
    schema, labels = graphs.manifest, val.labels.numpy()
    draws = np.random.default_rng(0).random((len(val), len(schema.groups)))[:, schema.group_of]
    before, prior = _head(graphs, encodings, np.full(draws.shape, np.nan))
    accuracies = []
    for expert in (Expert(), Expert(fixes_only_mistakes=True)):
        stated = expert.statements(schema, val.concepts.numpy(), encodings["concept_probs"], seed=0)
        for share in _CORRECTED_SHARES:
            after, evidence = _head(graphs, encodings, np.where(draws < share, stated, np.nan))
            parts = (before, after, evidence, prior.clip(1e-12), encodings["shift_score"])
            answers = (guard(*parts, weight)[0].argmax(axis=1) for weight in _CANDIDATES)
            accuracies.append([np.mean(answer == labels) for answer in answers])
    means = np.mean(accuracies, axis=0)
    return _CANDIDATES[int(np.argmax(means >= means.max() - _ALLOWANCE))]


def _head(graphs: Graphs, encodings: Mapping[str, Floats], stated: Floats) -> list[Floats]:
    """The class probabilities of the head, and of the evidence classifier."""
    return [
        softmax(x) for x in head_outputs(graphs, encodings, stated, ["logits", "evidence_logits"])
    ]
