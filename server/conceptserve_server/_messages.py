"""Translates between the API's messages and the runtime's types."""

from collections.abc import Iterable, Iterator

from google.protobuf.struct_pb2 import Struct

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._answer import Outcome
from conceptserve_runtime._corrections import CorrectionValue
from conceptserve_runtime._engine import Engine
from conceptserve_runtime._errors import InvalidInputError, quoted
from conceptserve_runtime._features import FeatureValue
from conceptserve_runtime._manifest import Manifest

_SCALAR_KINDS = ("number_value", "string_value", "bool_value")


def read_features(features: Struct, manifest: Manifest) -> dict[str, FeatureValue]:
    """A row's values by name."""
    row = {}
    for name, value in features.fields.items():
        kind = value.WhichOneof("kind")
        if kind is None or kind not in _SCALAR_KINDS:
            raise InvalidInputError(
                f"The feature {quoted(name)} must be a number, a boolean or text.",
                reason="INVALID_FEATURE_VALUE",
                field="features",
                metadata={"feature": name},
            )
        row[name] = getattr(value, kind)
        # One too many is enough for the runtime to name; a million would hold up the loop.
        if len(row) > 2 * len(manifest.feature_names):
            break
    return row


def read_corrections(corrections: Iterable[pb.Correction]) -> Iterator[tuple[str, CorrectionValue]]:
    """Each correction's name and value. Lazy, so that an endless list stops at its first fault."""
    for position, correction in enumerate(corrections):
        if (kind := correction.WhichOneof("value")) is None:
            raise InvalidInputError(
                f"The correction of {quoted(correction.name)} has no value. "
                "Set `present`, `probability` or `text`.",
                reason="INVALID_CORRECTION_VALUE",
                field=f"corrections[{position}]",
            )
        yield correction.name, getattr(correction, kind)


def write_prediction(
    reply: pb.Prediction,
    manifest: Manifest,
    prediction_id: str,
    outcome: Outcome,
    known_model_id: str,
) -> None:
    """Fills `reply` in place, which saves copying it into its parent."""
    reply.model = manifest.name
    reply.model_id = manifest.model_id
    reply.prediction_id = prediction_id
    reply.label = manifest.classes[outcome.label_index]
    classes, concepts = outcome.class_probs.tolist(), outcome.concept_probs.tolist()
    if known_model_id == manifest.model_id:
        reply.packed.classes.extend(classes)
        reply.packed.concepts.extend(concepts)
        return
    for name, probability in zip(manifest.classes, classes, strict=True):
        reply.classes.add(name=name, probability=probability)
    for name, probability in zip(manifest.concepts, concepts, strict=True):
        reply.concepts.add(name=name, probability=probability)


def describe_model(engine: Engine) -> pb.Model:
    """What GetModel says."""
    manifest = engine.manifest
    model = pb.Model(
        name=manifest.name,
        model_id=manifest.model_id,
        family=manifest.family,
        precision=manifest.precision,
        device=engine.graphs.device,
        classes=manifest.classes,
        concepts=manifest.concepts,
        groups=[
            pb.ConceptGroup(name=group.name, concepts=group.concepts, exclusive=group.exclusive)
            for group in manifest.groups
        ],
        capabilities=manifest.extras,
    )
    if manifest.preprocessing:
        model.image.height = manifest.preprocessing.height
        model.image.width = manifest.preprocessing.width
    else:
        model.features.names.extend(manifest.feature_names)
    return model
