"""The figures that can fall from one bundle to the next, and the limits on each kind."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from conceptserve_evaluate._measures import FEW_CASES, SMALL, DecisionFigures
from conceptserve_evaluate._reports import percent
from conceptserve_runtime._common import InvalidInputError
from conceptserve_runtime._decision import TASKS
from ._differences import Both, Differences

# A limit of 0.02 must let 0.52 to 0.50 pass, which floats make a little more.
_ROUNDING = 1e-9
_NEEDS = {
    "decision": "classes, and these models give a number",
    "corrected": "concept labels",
    "subgroup": f"--by, and a subgroup of {SMALL} samples or more",
}


class Rate(NamedTuple):
    """A rate of which more is better, before and after."""

    name: str
    old: float
    new: float

    @property
    def drop(self) -> float:
        """How far it fell. A rise is negative."""
        return self.old - self.new

    def __str__(self) -> str:
        return f"{self.name}, from {percent(self.old)} to {percent(self.new)}"


def rates_by_kind(found: Differences) -> dict[str, list[Rate]]:
    """Lists every rate that a limit can apply to. Small subgroups are left out."""
    corrected, task = [], TASKS[found.task]
    if accuracy := found.corrected_accuracy:
        corrected = [Rate(f"corrected {task.metric}", accuracy.old, accuracy.new)]
    decisions = list(_of_decisions(found, found.decisions, found.samples, "", 1))
    if found.decisions_corrected:
        decisions += _of_decisions(
            found, found.decisions_corrected, found.samples, " when corrected", 1
        )
    return {
        "accuracy": [Rate(task.metric, found.old_accuracy, found.new_accuracy)],
        "corrected": corrected,
        "decision": decisions,
        "subgroup": list(_of_subgroups(found)),
    }


def breaches(found: Differences, limits: Mapping[str, float | None]) -> list[str]:
    """Says which rates fell by more than the limit of their kind."""
    lines: list[str] = []
    for kind, rates in rates_by_kind(found).items():
        if (limit := limits[kind]) is None:
            continue
        option = f"--max-{kind}-drop"
        if not rates:
            raise InvalidInputError(f"{option} has nothing to check: it needs {_NEEDS[kind]}.")
        fallen = (rate for rate in rates if rate.drop > limit + _ROUNDING)
        lines += (f"Fell by more than {option} {limit:g}: {rate}." for rate in fallen)
    return lines


def _of_decisions(
    found: Differences,
    figures: Both[dict[str, DecisionFigures]],
    total: int,
    suffix: str,
    least_samples: int,
) -> Iterator[Rate]:
    for name, new in figures.new.items():
        behind = {"sensitivity": new.samples, "specificity": total - new.samples}
        if len(figures.new) == 2 and TASKS[found.task].is_exclusive:
            del behind["specificity"]  # It is the other class's sensitivity.
        for rate, samples in behind.items():
            if samples >= least_samples:
                values = (getattr(each, rate) for each in (figures.old[name], new))
                yield Rate(f'{rate} for "{name}"{suffix}', *values)


def _of_subgroups(found: Differences) -> Iterator[Rate]:
    for column, groups in found.subgroups.new.items():
        for value, new in groups.items():
            old, where = found.subgroups.old[column][value], f" where {column} is {value}"
            if not new.small:
                yield Rate(
                    f"{TASKS[found.task].metric}{where}", old.task_accuracy, new.task_accuracy
                )
                yield from _of_decisions(
                    found, Both(old.decisions, new.decisions), new.samples, where, FEW_CASES
                )
