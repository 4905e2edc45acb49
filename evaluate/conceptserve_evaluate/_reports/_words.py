"""Writes rates, intervals and lists as a reader would say them."""

from collections.abc import Sequence
from typing import NamedTuple

from conceptserve_evaluate._measures import Interval, wilson


class Finding(NamedTuple):
    """A question, its answer as one figure and as one sentence, and what else to know."""

    question: str
    figure: str
    answer: str
    details: list[str]


class Share(NamedTuple):
    """So many out of so many."""

    part: int
    total: int

    @property
    def rate(self) -> float:
        """The share, from 0 to 1."""
        return self.part / self.total

    @property
    def interval(self) -> Interval:
        """Its 95% interval."""
        return wilson(self.part, self.total)

    def __str__(self) -> str:
        return f"{self.part:,} of {self.total:,}"


def percent(rate: float | None) -> str:
    """Formats a rate. Rounding never turns some into none, or most into all."""
    if rate is None:
        return "-"
    if 0 < rate < 0.001 or 0.999 < rate < 1:
        return "under 0.1%" if rate < 0.5 else "over 99.9%"
    return f"{rate:.0%}" if rate in (0, 1) else f"{rate:.1%}"


def span(interval: Interval) -> str:
    """Formats a rate's interval."""
    low, high = interval
    digits = 0 if high - low > 0.05 else 1
    return f"{100 * low:.{digits}f} to {high:.{digits}%}"


def listed(names: Sequence[str], joiner: str = "and") -> str:
    """Joins names, as in "a, b and c"."""
    return f"{', '.join(names[:-1])} {joiner} {names[-1]}" if names[1:] else "".join(names)
