"""Reads the replies of both clients."""

from collections.abc import Collection
from datetime import UTC
from typing import Any, NamedTuple

from conceptserve._results import (
    CANNOT_JUDGE,
    ClassExplanation,
    ConceptGroup,
    Explanation,
    MemoryEntry,
    ModelInfo,
    Prediction,
    Suggestion,
)
from conceptserve.v1 import concept_service_pb2 as pb
from ._requests import MODES, POLICIES


class ModelNames(NamedTuple):
    """A model's class and concept names, which a packed reply leaves out."""

    model_id: str = ""
    classes: tuple[str, ...] = ()
    concepts: tuple[str, ...] = ()


class PredictionReader:
    """Reads predictions, and learns each model's names so that later replies can be packed.

    A call keeps the `ModelNames` whose id it sent. So a reply is never read with another model's
    names, whichever replica answers and whatever other threads learn meanwhile.
    """

    def __init__(self) -> None:
        # By model name; None stands for whichever model was learned last.
        self._names: dict[str | None, ModelNames] = {}

    def known(self, model: str | None) -> ModelNames:
        """Returns the best guess at the names of the model that will answer."""
        return self._names.get(model or None) or ModelNames()

    def read(self, reply: pb.Prediction, state: bytes, names: ModelNames) -> Prediction:
        """Converts a reply. `names` is what `known` gave for this call."""
        if reply.HasField("packed"):
            classes = dict(zip(names.classes, reply.packed.classes, strict=True))
            concepts = dict(zip(names.concepts, reply.packed.concepts, strict=True))
        else:
            classes = {entry.name: entry.probability for entry in reply.classes}
            concepts = {entry.name: entry.probability for entry in reply.concepts}
            learned = ModelNames(reply.model_id, tuple(classes), tuple(concepts))
            self._names[reply.model] = self._names[None] = learned
        advice: dict[str, Any] = {}
        if reply.HasField("ranking"):
            ranking = reply.ranking
            advice["policy"] = POLICIES.get(ranking.policy, str(ranking.policy))
            advice["suggestions"] = tuple(map(Suggestion, ranking.groups, ranking.scores))
        if reply.HasField("explanation"):
            advice["explanation"] = _read_explanation(reply.explanation, concepts)
        if reply.rule:
            advice["rule"] = {literal.concept: literal.present for literal in reply.rule}
        if reply.missing:
            advice["missing"] = tuple(reply.missing)
        if reply.recalled:
            advice["recalled"] = tuple(map(read_entry, reply.recalled))
        return Prediction(
            label=reply.label,
            probabilities=classes,
            concepts=concepts,
            state=state,
            model=reply.model,
            model_id=reply.model_id,
            prediction_id=reply.prediction_id,
            version=reply.version,
            mode=MODES.get(reply.mode, str(reply.mode)),
            trust=reply.trust,
            shift_score=reply.shift_score if reply.HasField("shift_score") else None,
            shifted=reply.shifted,
            low_confidence=reply.low_confidence,
            overruled=reply.overruled,
            **advice,
        )


def _read_explanation(reply: pb.Explanation, concepts: Collection[str]) -> Explanation:
    classes = {
        each.name: ClassExplanation(
            contributions=dict(zip(concepts, each.contributions, strict=True)),
            changes={name: by for name, by in zip(concepts, each.changes, strict=True) if by},
            bypass=each.bypass,
            bypass_share=each.bypass_share,
            baseline=each.baseline,
            uncorrected_probability=each.uncorrected_probability,
        )
        for each in reply.classes
    }
    return Explanation(
        classes=classes, head_label=reply.head_label, uncorrected_label=reply.uncorrected_label
    )


def read_entry(entry: pb.MemoryEntry) -> MemoryEntry:
    """Converts an entry of the server's memory."""
    corrections = {
        each.name: CANNOT_JUDGE
        if each.cannot_judge
        else getattr(each, each.WhichOneof("value") or "text")
        for each in entry.corrections
    }
    return MemoryEntry(
        id=entry.id,
        model=entry.model,
        model_id=entry.model_id,
        input_digest=entry.input_digest,
        corrections=corrections,
        created=entry.create_time.ToDatetime(UTC),
        similarity=entry.similarity if entry.HasField("similarity") else None,
    )


def read_model(model: pb.Model) -> ModelInfo:
    """Converts a model's description."""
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
        version=model.version,
        versions=tuple(model.versions),
        digest=model.digest,
    )
