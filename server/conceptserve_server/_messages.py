"""Translates between the API's messages and the runtime's types."""

from collections.abc import Iterable, Iterator, Mapping

from google.protobuf.struct_pb2 import Struct

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import Floats, InvalidInputError, quoted
from conceptserve_runtime._decision import CANNOT_JUDGE, CorrectionValue, Engine, Mode, Outcome
from conceptserve_runtime._inputs import FeatureValue
from conceptserve_server._wire import length_delimited

_SCALAR_KINDS = ("number_value", "string_value", "bool_value", "null_value")
_MODE_NUMBERS = {mode: getattr(pb, f"MODE_{mode.name}") for mode in Mode}
_MODES = {pb.MODE_UNSPECIFIED: None} | {number: mode for mode, number in _MODE_NUMBERS.items()}
_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000


def read_mode(number: pb.Mode) -> str | None:
    """The mode's name. A number that this release does not know is passed on, to be refused."""
    return _MODES[number] if number in _MODES else str(number)


def read_page_size(asked: int) -> int:
    """How many items a page of a list gets."""
    if asked < 0:
        raise InvalidInputError(
            "`page_size` cannot be negative.", reason="INVALID_PAGE_SIZE", field="page_size"
        )
    return min(asked or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)


def read_features(features: Struct, manifest: Manifest) -> dict[str, FeatureValue]:
    """A row's values by name."""
    row: dict[str, FeatureValue] = {}
    for name, value in features.fields.items():
        kind = value.WhichOneof("kind")
        if kind is None or kind not in _SCALAR_KINDS:
            raise InvalidInputError(
                f"The feature {quoted(name)} must be a number, a boolean, text or null.",
                reason="INVALID_FEATURE_VALUE",
                field="features",
                metadata={"feature": name},
            )
        row[name] = None if kind == "null_value" else getattr(value, kind)
        # One too many is enough for the runtime to name; a million would hold up the loop.
        if len(row) > 2 * len(manifest.feature_names):
            break
    return row


def read_corrections(corrections: Iterable[pb.Correction]) -> Iterator[tuple[str, CorrectionValue]]:
    """Each correction's name and value. Lazy, so that an endless list stops at its first fault."""
    for position, correction in enumerate(corrections):
        kind = correction.WhichOneof("value")
        if kind is None or (kind == "cannot_judge" and not correction.cannot_judge):
            raise InvalidInputError(
                f"The correction of {quoted(correction.name)} has no value. "
                "Set `present`, `probability`, `text` or `cannot_judge`.",
                reason="INVALID_CORRECTION_VALUE",
                field=f"corrections[{position}]",
            )
        yield correction.name, CANNOT_JUDGE if kind == "cannot_judge" else getattr(correction, kind)


def correction_messages(corrections: Mapping[str, CorrectionValue]) -> Iterator[pb.Correction]:
    """The reverse of `read_corrections`."""
    for name, value in corrections.items():
        if isinstance(value, bool):
            yield pb.Correction(name=name, present=value)
        elif value == CANNOT_JUDGE:
            yield pb.Correction(name=name, cannot_judge=True)
        elif isinstance(value, str):
            yield pb.Correction(name=name, text=value)
        else:
            yield pb.Correction(name=name, probability=value)


def write_prediction(
    reply: pb.Prediction,
    manifest: Manifest,
    prediction_id: str,
    outcome: Outcome,
    known_model_id: str,
    min_confidence: float,
) -> None:
    """Fills `reply` in place, which saves copying it into its parent."""
    reply.model = manifest.name
    reply.model_id = manifest.model_id
    reply.prediction_id = prediction_id
    reply.label = manifest.classes[outcome.label_index]
    reply.mode = _MODE_NUMBERS[outcome.mode]
    reply.trust = outcome.trust
    if outcome.shift_score is not None:
        reply.shift_score = outcome.shift_score
    # False is the default, and setting a field costs more than testing it.
    if outcome.shifted:
        reply.shifted = True
    if outcome.overruled:
        reply.overruled = True
    if outcome.is_below(min_confidence):
        reply.low_confidence = True
    if outcome.missing:
        reply.missing.extend(outcome.missing)
    if outcome.rule:
        reply.rule.extend(pb.Literal(concept=c, present=p) for c, p in outcome.rule.items())
    if known_model_id == manifest.model_id:
        packed = _packed(1, outcome.class_probs) + _packed(2, outcome.concept_probs)
        reply.packed.MergeFromString(packed)
        return
    classes, concepts = outcome.class_probs.tolist(), outcome.concept_probs.tolist()
    for name, probability in zip(manifest.classes, classes, strict=True):
        reply.classes.add(name=name, probability=probability)
    for name, probability in zip(manifest.concepts, concepts, strict=True):
        reply.concepts.add(name=name, probability=probability)


def _packed(field: int, values: Floats) -> bytes:
    """A packed field of floats is their bytes, so no Python float is made for each."""
    return length_delimited(field, values.astype("<f4", copy=False).tobytes())


def describe_model(engine: Engine, has_memory: bool) -> pb.Model:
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
    if engine.has_guard:
        model.capabilities.append("guard")
    if manifest.allow_missing:
        model.capabilities.append("missing_values")
    if has_memory and "embedding" in manifest.extras:
        model.capabilities.append("memory")
    if manifest.preprocessing:
        model.image.height = manifest.preprocessing.height
        model.image.width = manifest.preprocessing.width
    else:
        model.features.names.extend(manifest.feature_names)
    return model
