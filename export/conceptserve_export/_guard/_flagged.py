"""Decides, from how the model does on flagged validation inputs, whether a flag lowers trust."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conceptserve_evaluate._answers import Encoded
from conceptserve_runtime._common import Inputs
from conceptserve_runtime._decision import (
    LEAST_RELIABLE,
    MOST_RELIABLE,
    SHIFTED_ABOVE,
    UNCORRECTED,
    Engine,
    Guard,
    hint,
)
from conceptserve_train._data import Samples
from ._degradations import DEGRADATIONS

_DEGRADED_PICTURES = 250
_CANDIDATES = np.linspace(LEAST_RELIABLE, MOST_RELIABLE, 100)
# Trust is lowered only as far as the evidence shows with this probability.
_CERTAINTY = 0.9


def degraded(val: Samples) -> Samples:
    """Spoiled copies of some pictures: a validation split's own outliers are all mild ones."""
    drawn, kinds = val.sample(_DEGRADED_PICTURES), list(DEGRADATIONS.values())

    def read(index: int) -> Inputs:
        kind, pixels = kinds[index % len(kinds)], drawn.read(index).astype(np.uint8)
        return kind.change(pixels, kind.default, np.random.default_rng(index))

    return replace(drawn, read=read, inputs_key=drawn.inputs_key and f"{drawn.inputs_key}:degraded")


def choose_flagged_reliability(engine: Engine, splits: Sequence[Encoded]) -> float:
    """The highest reliability that the flagged inputs' true labels leave credible.

    As in the guard, a label comes from the model with that probability, and else from its hint.
    Before any evidence, it is as likely as not that a flag changes nothing.
    """
    log_odds = np.log(np.append(np.full(len(_CANDIDATES) - 1, 1 / (len(_CANDIDATES) - 1)), 1))
    for split in splits:
        scores = split.encodings["shift_score"].ravel()
        flagged = np.flatnonzero(scores > SHIFTED_ABOVE)
        before = split.encodings[UNCORRECTED][flagged]
        true = np.arange(len(flagged)), split.labels[flagged]
        by_model, by_hint = before[true], hint(before, engine.prior(split.encodings))[true]
        for at, candidate in enumerate(_CANDIDATES.tolist()):
            w = Guard(1, candidate).reliability(scores[flagged])
            log_odds[at] += np.log(w * by_model + (1 - w) * by_hint).sum()
    credible = np.exp(log_odds - log_odds.max()).cumsum()
    return round(float(_CANDIDATES[credible.searchsorted(_CERTAINTY * credible[-1])]), 3)
