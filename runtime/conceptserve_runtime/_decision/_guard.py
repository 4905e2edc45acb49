"""The guard: weighs the model against the corrections, so a wrong model cannot outvote them.

Its constants were chosen on validation data, under the shifts of `benchmarks.guard --develop`.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import Floats

# The shift score is 0 at the 95th percentile of validation inputs, and 1 at the 99.5th.
SHIFTED_ABOVE = 0.5
# The model is never taken to be certainly reliable, as the score misses some shifts, or useless.
MOST_RELIABLE, LEAST_RELIABLE = 0.993, 0.02
TINY = 1e-30


class Mode(StrEnum):
    """Who decides the label."""

    #: The model and the corrections, each as far as it can be trusted on this input.
    GUARDED = "guarded"
    #: The model's head alone, as published.
    AS_TRAINED = "as-trained"
    #: The corrections alone; the input is ignored.
    CORRECTIONS_ONLY = "corrections-only"


@dataclass(frozen=True, slots=True)
class Guard:
    """The rule that weighs the model against the corrections, with export's settings."""

    #: The corrected head's weight, against that of Bayes' rule.
    head_weight: float
    #: How likely the model is to be reliable on an input that is flagged, however far.
    flagged_reliability: float

    @classmethod
    def of(cls, manifest: Manifest) -> "Guard":
        """Reads the settings. Format 1 has no record of flagged inputs, so it goes by their kind.

        Flagged pictures were measured to be answered badly, and flagged table rows to be answered
        well: an extreme value is often the most informative one.
        """
        reliability = manifest.flagged_reliability
        if reliability is None:
            reliability = MOST_RELIABLE if manifest.feature_names else LEAST_RELIABLE
        return cls(manifest.guard_head_weight, reliability)

    @np.errstate(all="ignore")  # The caller refuses an answer that is not finite.
    def weigh(
        self,
        before: Floats,
        after: Floats,
        evidence: Floats,
        prior: Floats,
        shift_score: Floats,
        surprise: Floats,
    ) -> tuple[Floats, Floats]:
        """The guarded class probabilities [N, L], and how far the model was trusted [N].

        `before` and `after` are the head's probabilities without and with the corrections; `prior`
        and `evidence` are the evidence classifier's. `shift_score` and `surprise` are [N, 1].
        Leading axes broadcast. With r the reliability and a the head's weight:

            news       = 1 - exp(-4 * surprise)
            w          = 1 - (1 - r) * news
            likelihood = evidence / prior
            trust      = w * B / (w * B + 1 - w), where B = sum(before * likelihood)
            hedged     = trust * after + (1 - trust) * evidence + 0.001 * news / L
            hint       = normalise(before ** 0.125 * prior ** 0.875)
            update     = (w * before + (1 - w) * hint) * likelihood ** 1.25
            weighed    = normalise(hedged ** a * update ** (1 - a))
            answer     = kept * after + (1 - kept) * weighed, where kept = r * (1 - news)

        A ranking runs this on hundreds of rows, so it works in place and avoids general powers.
        `_alone.guard_nodes` does the same for one row.
        """
        reliability, news = self.reliability(shift_score), -np.expm1(-4 * surprise)
        doubt = (1 - reliability) * news + TINY
        believed, likelihood = (1 - doubt) * before, evidence / prior
        foreseen = np.vecdot(believed, likelihood)[..., None]
        total = foreseen + doubt
        trust = foreseen / total
        answer = trust * after
        answer += doubt / total * evidence  # 1 - trust would lose its digits.
        answer += news * (0.001 / before.shape[-1]) + TINY
        if self.head_weight < 1:
            # Bayes' rule, with the evidence counted 1.25 times.
            update = np.sqrt(likelihood)
            np.sqrt(update, out=update)
            update *= likelihood
            update *= believed + doubt * hint(before, prior)
            update /= answer
            answer *= _power(update, 1 - self.head_weight)
        # A reliable model has already counted what it foresaw, and must not count it twice.
        kept = reliability * (1 - news)
        answer *= (1 - kept) / np.add.reduce(answer, -1, keepdims=True)
        answer += kept * after
        return answer, (kept + (1 - kept) * trust)[..., 0]

    def reliability(self, shift_score: Floats) -> Floats:
        """How likely the model is to be reliable on each input."""
        reliability: Floats = 1 / (1 + np.exp(np.minimum(4 * shift_score - 5, 50)))
        return reliability.clip(self.flagged_reliability, MOST_RELIABLE)


class EachLabelGuard(Guard):
    """The guard for classes that apply independently: it weighs each as a yes against a no."""

    __slots__ = ()

    def weigh(
        self,
        before: Floats,
        after: Floats,
        evidence: Floats,
        prior: Floats,
        shift_score: Floats,
        surprise: Floats,
    ) -> tuple[Floats, Floats]:
        before, after, evidence, prior = (
            yes_and_no(probs).clip(1e-9) for probs in (before, after, evidence, prior)
        )
        shift_score, surprise = shift_score[..., None], surprise[..., None]
        answer, trust = super().weigh(before, after, evidence, prior, shift_score, surprise)
        return answer[..., 0].clip(max=1), trust.mean(axis=-1)


def yes_and_no(probs: Floats) -> Floats:
    """Turns independent probabilities [..., L] into distributions [..., L, 2]."""
    return np.stack([probs, 1 - probs], axis=-1)


def hint(before: Floats, prior: Floats) -> Floats:
    """Returns what an unreliable model still knows: a ranking that is better than base rates."""
    weights: Floats = _power((before + 1e-12) / prior, 0.125)
    weights *= prior
    weights /= np.add.reduce(weights, -1, keepdims=True)
    return weights


def _power(values: Floats, exponent: float) -> Floats:
    """In place. On most CPUs NumPy vectorises its logarithm and exponential, and not its power."""
    if exponent == 0.5 or values.size < 1000:
        values **= exponent
        return values
    np.log(values, out=values)
    values *= exponent
    return np.exp(values, out=values)
