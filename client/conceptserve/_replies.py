"""Reads the replies of both clients."""

from typing import NamedTuple

from conceptserve._results import ConceptGroup, ModelInfo, Prediction
from conceptserve.v1 import concept_service_pb2 as pb


class Names(NamedTuple):
    """What a packed reply leaves out."""

    model_id: str = ""
    classes: tuple[str, ...] = ()
    concepts: tuple[str, ...] = ()


class PredictionReader:
    """Learns each model's names from its first reply, so that later replies can be packed.

    A call keeps the `Names` whose id it sent. So a reply is never read with another model's
    names, whichever replica answers and whatever other threads learn meanwhile.
    """

    def __init__(self) -> None:
        # By model name; None stands for whichever model was learned last.
        self._names: dict[str | None, Names] = {}

    def known(self, model: str | None) -> Names:
        """The best guess at the names of the model that will answer."""
        return self._names.get(model or None) or Names()

    def read(self, reply: pb.Prediction, state: bytes, names: Names) -> Prediction:
        """The reply by name. `names` is what `known` gave for this call."""
        if reply.HasField("packed"):
            classes = dict(zip(names.classes, reply.packed.classes, strict=True))
            concepts = dict(zip(names.concepts, reply.packed.concepts, strict=True))
        else:
            classes = {entry.name: entry.probability for entry in reply.classes}
            concepts = {entry.name: entry.probability for entry in reply.concepts}
            learned = Names(reply.model_id, tuple(classes), tuple(concepts))
            self._names[reply.model] = self._names[None] = learned
        return Prediction(
            label=reply.label,
            probabilities=classes,
            concepts=concepts,
            state=state,
            model=reply.model,
            model_id=reply.model_id,
            prediction_id=reply.prediction_id,
        )


def read_model(model: pb.Model) -> ModelInfo:
    """A model's description."""
    return ModelInfo(
        name=model.name,
        model_id=model.model_id,
        family=model.family,
        precision=model.precision,
        device=model.device,
        classes=tuple(model.classes),
        concepts=tuple(model.concepts),
        groups=tuple(
            ConceptGroup(name=group.name, concepts=tuple(group.concepts), exclusive=group.exclusive)
            for group in model.groups
        ),
        image_size=(model.image.height, model.image.width) if model.HasField("image") else None,
        feature_names=tuple(model.features.names),
        capabilities=tuple(model.capabilities),
    )
