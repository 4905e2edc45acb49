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
class Motif:
    """A cluster of nodes that look alike to a graph network."""

    #: Of the training nodes, those that are in it.
    share: float
    #: Its share of what the tree learned.
    importance: float
    #: For each class, the share of its training graphs that have such a node.
    present: dict[str, float]


@dataclass(frozen=True)
class Motifs:
    """GCExplainer's clusters, the most telling first."""

    #: The held-out accuracy of a tree that reads only the clusters, and of the commonest class.
    completeness: float
    completeness_of_none: float
    clusters: list[Motif]


@dataclass(frozen=True)
class Neuron:
    """A neuron of a graph network, the formula that says where it is active, and how well."""

    number: int
    formula: str
    #: On held-out nodes, from 0 to 1.
    score: float


@dataclass(frozen=True)
class State:
    """A machine's state, the class that it stands for, and its share of the held-out steps."""

    number: int
    label: str
    share: float


@dataclass(frozen=True)
class Transition:
    """A way from one state to another. If no way is open, the machine stays where it is."""

    source: int
    target: int
    when: str


@dataclass(frozen=True)
class StateMachine:
    """MEME's stand-in for a recurrent network."""

    #: The share of held-out steps at which both give one class; that of the network's commonest
    #: answer; and the share at the last step alone.
    agreement: float
    agreement_of_none: float
    final_agreement: float
    start: int
    states: list[State]
    transitions: list[Transition]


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
    #: For a model of graphs.
    motifs: Motifs | None = None
    neurons: list[Neuron] = field(default_factory=list)
    #: For a model of signals with a recurrent backbone.
    state_machine: StateMachine | None = None
