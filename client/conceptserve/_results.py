"""What the clients return."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A label with its probabilities, and the concepts behind it."""

    label: str
    #: Each class's probability, in the order of the model's `classes`.
    probabilities: dict[str, float]
    #: Each concept's probability, after the corrections.
    concepts: dict[str, float]
    #: Pass this, or the whole prediction, to `intervene`. As sensitive as the input.
    state: bytes = field(repr=False)
    #: The name and the id of the model that answered.
    model: str
    model_id: str
    #: The same for a prediction and all its corrections.
    prediction_id: str


@dataclass(frozen=True, kw_only=True)
class ConceptGroup:
    """Concepts that a person is asked about together. If exclusive, exactly one is present."""

    name: str
    concepts: tuple[str, ...]
    exclusive: bool


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a served model takes and says."""

    name: str
    #: Models with the same id accept each other's states.
    model_id: str
    family: str
    precision: str
    device: str
    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    groups: tuple[ConceptGroup, ...]
    #: The (height, width) that the server resizes images to; None for a table model.
    image_size: tuple[int, int] | None
    #: Empty for an image model. A column of categories is listed as `column::category`.
    feature_names: tuple[str, ...]
    capabilities: tuple[str, ...]
