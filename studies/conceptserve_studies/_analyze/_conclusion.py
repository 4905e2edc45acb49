"""An audit's conclusion in plain words."""

from conceptserve_evaluate._reports import listed
from ._results import Analysis

_ENOUGH = 0.95


def conclusion(analysis: Analysis) -> list[str]:
    """Says whether the concepts are enough, which groups matter, and which may."""
    if analysis.completeness is None or analysis.completeness_of_none is None:
        moving = list(dict.fromkeys(finding.concept for finding in analysis.cace))
        return [
            "Whether the concepts are enough cannot be told: the data has no concept labels, or "
            "the bundle has no guard, or it does no better than a guess.",
            f"Concepts whose correction moves the answer: {listed(moving) or 'none'}.",
        ]
    sentences = [
        _whether_enough(analysis.completeness, analysis.completeness_of_none),
        f"Groups that matter: {listed(analysis.needed_groups) or 'none for certain'}.",
    ]
    if analysis.unsure_groups:
        sentences.append(
            f"Groups that may matter, though these {analysis.samples:,} samples cannot settle it: "
            f"{listed(analysis.unsure_groups)}."
        )
    return sentences


def _whether_enough(completeness: float, of_none: float) -> str:
    figures = (
        f"Their completeness is {completeness:.2f}, where a random guess has 0 and the model 1. "
        f"Always naming the commonest class has {of_none:.2f}."
    )
    if of_none >= 1:
        return f"The model does no better than always naming the commonest class. {figures}"
    # Where one class is common, even useless concepts have a high completeness.
    enough = min(completeness, (completeness - of_none) / (1 - of_none)) >= _ENOUGH
    verdict = "enough" if enough else "not enough"
    return f"The true concepts alone are {verdict} to match the model. {figures}"
