"""The conclusion for a model whose label is a number: how far off is it, and for whom?"""

from conceptserve_evaluate._measures import Evaluation, GroupFigures
from conceptserve_runtime._decision import INTERVAL_COVERAGE
from ._words import Finding, listed, percent, span


def how_far_off(result: Evaluation) -> Finding:
    """Gives the usual error, and how often the interval holds."""
    error, coverage = result.mean_absolute_error, result.coverage or 0
    answer = f"Its value is off by {error:.3g} on average, in the label's unit."
    low, high = result.intervals["coverage"]
    details = [
        f"Its {INTERVAL_COVERAGE:.0%} interval holds the true value in {percent(coverage)} of the "
        f"cases ({span((low, high))}), and is {result.interval_width:.3g} wide on average."
    ]
    if high < INTERVAL_COVERAGE:
        details.append("So the interval is clearly TOO NARROW for these cases.")
    if result.r2 is not None:
        share = f"{percent(result.r2)} of" if result.r2 > 0 else "none of"
        details.append(f"It explains {share} the variation between cases (R² {result.r2:.3f}).")
    if corrected := result.corrected.get("mean_absolute_error"):
        details.append(f"With every concept corrected, it is off by {corrected:.3g}.")
    return Finding("How far off is it?", f"{error:.3g} off", answer, details)


def is_clearly_further_off(result: Evaluation, group: GroupFigures) -> bool:
    """Whether a group's whole interval lies above the overall error. A tiny one's says nothing."""
    least = group.intervals["mean_absolute_error"][0]
    return not group.small and least > (result.mean_absolute_error or 0)


def furthest_off(result: Evaluation) -> Finding:
    """Names the subgroup whose error is most surely the largest."""
    groups = [
        (column, value, group)
        for column, by_value in result.subgroups.items()
        for value, group in by_value.items()
        if is_clearly_further_off(result, group)
    ]
    compared = f"Groups were compared by {listed(list(result.subgroups))}."
    if not groups:
        answer = "No group is clearly further off than the rest."
        return Finding("For whom?", "No group stands out", answer, [compared])
    column, value, worst = max(groups, key=lambda each: each[2].intervals["mean_absolute_error"][0])
    answer = (
        f'It is furthest off where {column} is "{value}": by {worst.mean_absolute_error:.3g}, '
        f"against {result.mean_absolute_error:.3g} overall."
    )
    there = f"There, its interval holds the true value in {percent(worst.coverage)} of the cases."
    return Finding("For whom?", f"{column}: {value}", answer, [there, compared])
