"""Says in plain words whether a family's corrections still help."""

from typing import Literal, NamedTuple

from ._results import Entry

# Two points of accuracy: about the sampling error of a thousand test samples.
_MARGIN = 0.02


class Verdict(NamedTuple):
    grade: Literal["good", "partial", "bad"]
    text: str


def judge(before: float, after: float, bayes: float) -> Verdict:
    """From the accuracy with no concept corrected, with all, and of the corrections alone."""
    change = f"{before:.1%} to {after:.1%}"
    if after >= bayes - _MARGIN and after >= before - _MARGIN:
        lead = "Corrections work" if after > before + _MARGIN else "Little is left to correct"
        return Verdict("good", f"{lead}: {change}; the corrections alone give {bayes:.1%}.")
    alone = f"alone they give {bayes:.1%}"
    if after <= before + _MARGIN:
        return Verdict("bad", f"Corrections do not help: {change}; {alone}.")
    if after < (before + bayes) / 2:
        return Verdict("bad", f"The model outvotes most corrections: {change}; {alone}.")
    return Verdict("partial", f"Corrections help, but not in full: {change}; {alone}.")


def verdict(entry: Entry, condition: str, mode: Literal["as_trained", "guarded"]) -> Verdict:
    """Of the mean over the seeds."""
    curve = entry.over_seeds(condition, lambda measured: getattr(measured, mode)).mean(axis=0)
    bayes = entry.over_seeds(condition, lambda measured: measured.bayes[-1]).mean()
    return judge(curve[0], curve[-1], bayes)
