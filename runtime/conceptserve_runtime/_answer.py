"""What a model says about one input."""

from dataclasses import dataclass, field

from conceptserve_runtime._arrays import Floats
from conceptserve_runtime._schema import Schema


@dataclass(frozen=True, eq=False)
class Answer:
    """A label with its probabilities, and the concepts behind it."""

    label: str
    #: Each class's probability, in the order of the model's `classes`.
    probabilities: dict[str, float]
    #: Each concept's probability, after the corrections.
    concepts: dict[str, float]
    #: Pass this, or the whole answer, to `intervene`. As sensitive as the input.
    state: bytes = field(repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    """An answer as arrays in the schema's order: the server's hot path builds no dictionaries."""

    label_index: int
    class_probs: Floats
    concept_probs: Floats

    def named(self, schema: Schema, state: bytes) -> Answer:
        """The same answer, by name."""
        return Answer(
            label=schema.classes[self.label_index],
            probabilities=dict(zip(schema.classes, self.class_probs.tolist(), strict=True)),
            concepts=dict(zip(schema.concepts, self.concept_probs.tolist(), strict=True)),
            state=state,
        )
