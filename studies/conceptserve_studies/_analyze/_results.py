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
class PairedEffect:
    """A concept's CaCE: the answer to an input with it, less the answer to its twin without."""

    concept: str
    pairs: int
    #: The mean size of the change in the class probabilities, from 0 to 1.
    size: float
    #: The mean change in each class's probability, and its standard error; none from one set.
    effects: dict[str, float]
    errors: dict[str, float]

    @property
    def most_raised(self) -> str:
        """The class that the concept speaks for."""
        return max(self.effects, key=self.effects.__getitem__)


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
    #: The mean effect of correcting each concept, from 0 to 1, and the notable ones. They keep
    #: their first names, though CaCE proper is `paired_cace`.
    cace_size: dict[str, float]
    cace: list[Finding]
    #: For a model of pictures: each class's most needed regions.
    ace: list[Region] = field(default_factory=list)
    #: In format 1, `completeness` was counted from the commonest class, and not from chance.
    format_version: int = 2
    #: With `--pairs`: each concept that has pairs.
    paired_cace: list[PairedEffect] = field(default_factory=list)
