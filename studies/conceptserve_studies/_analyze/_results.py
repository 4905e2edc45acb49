"""What an audit found, field for field as in its JSON file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A dependence between a concept and a class that is both significant and large enough."""

    concept: str
    label: str
    score: float
    effect: float


@dataclass(frozen=True)
class Analysis:
    """What an audit found."""

    model: str
    samples: int
    #: None for a bundle with no guard, or a model that is no better than a guess.
    completeness: float | None
    #: That of no concept at all, which is that of naming the commonest class.
    completeness_of_none: float | None
    #: Each group's share of the rest, and the groups whose share is clearly above zero.
    concept_shap: dict[str, float]
    needed_groups: list[str]
    #: The groups that are neither clearly needed nor clearly idle.
    unsure_groups: list[str]
    tcav: list[Finding]
    car: list[Finding]
    car_accuracy: dict[str, float | None]
    #: Each concept's mean effect on the class probabilities, from 0 to 1, and the notable ones.
    cace_size: dict[str, float]
    cace: list[Finding]
    #: In format 1, `completeness` was counted from the commonest class, and not from chance.
    format_version: int = 2
