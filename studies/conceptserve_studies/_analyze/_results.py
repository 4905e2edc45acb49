"""What an audit found, field for field as in its JSON file."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """A dependence between a concept and a class that is both significant and large enough."""

    concept: str
    label: str
    score: float
    effect: float


@dataclass(frozen=True)
class Region:
    """Segments that look alike to the backbone, and recur in the pictures of one class."""

    label: str
    segments: int
    #: Of the class's pictures that were cut, those that have it.
    share: float
    tcav: float | None
    #: How far the class's logit falls when it is greyed out, and when as much is at another place.
    effect: float
    random_effect: float


@dataclass(frozen=True)
class Analysis:
    """What an audit found."""

    model: str
    samples: int
    #: None with no concept labels or no guard, or for a model that is no better than a guess.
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
    #: For a model of pictures: each class's most needed regions.
    ace: list[Region] = field(default_factory=list)
    #: In format 1, `completeness` was counted from the commonest class, and not from chance.
    format_version: int = 2
