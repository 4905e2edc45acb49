"""The messages of advice: a ranking, an explanation, heat maps, and remembered corrections."""

from collections.abc import Iterable, Iterator, Mapping

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._advice import Advice, Policy
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._decision import CANNOT_JUDGE, CorrectionValue, HeatMaps
from conceptserve_server._stores import MemoryEntry

POLICY_NUMBERS = {policy: getattr(pb, f"POLICY_{policy.name}") for policy in Policy}


def write_advice(reply: pb.Prediction, advice: Advice, recalled: Iterable[MemoryEntry]) -> None:
    """Adds the advice to `reply` in place."""
    if advice.policy:
        reply.ranking.policy = POLICY_NUMBERS[advice.policy]
        reply.ranking.groups.extend(advice.groups)
        reply.ranking.scores.extend(advice.scores)
    if explanation := advice.explanation:
        reply.explanation.head_label = explanation.head_label
        reply.explanation.uncorrected_label = explanation.uncorrected_label
        for name, each in explanation.classes.items():
            reply.explanation.classes.add(
                name=name,
                contributions=list(each.contributions.values()),
                changes=[each.changes.get(concept, 0.0) for concept in each.contributions],
                bypass=each.bypass,
                bypass_share=each.bypass_share,
                baseline=each.baseline,
                uncorrected_probability=each.uncorrected_probability,
            )
    if recalled:
        reply.recalled.extend(map(entry_message, recalled))


def write_heat_maps(reply: pb.HeatMaps, schema: Schema, maps: HeatMaps) -> None:
    """Fills `reply` in place."""
    _, reply.height, reply.width = maps.concepts.shape
    for start, end in maps.spans:
        reply.spans.add(start=start, end=end)
    for name, grid in zip(schema.concepts, maps.concepts, strict=True):
        reply.concepts.add(name=name, values=grid.ravel().tolist())
    for name, grid in zip(schema.classes, maps.classes, strict=True):
        reply.classes.add(name=name, values=grid.ravel().tolist())


def entry_message(entry: MemoryEntry) -> pb.MemoryEntry:
    """Makes the message of a remembered entry."""
    message = pb.MemoryEntry(
        id=entry.id,
        model=entry.model,
        model_id=entry.model_id,
        input_digest=entry.input_digest,
        corrections=correction_messages(entry.corrections),
        similarity=entry.similarity,
    )
    message.create_time.FromMicroseconds(round(entry.created * 1e6))
    return message


def correction_messages(corrections: Mapping[str, CorrectionValue]) -> Iterator[pb.Correction]:
    """Makes a message of each correction that a reply holds."""
    for name, value in corrections.items():
        if isinstance(value, bool):
            yield pb.Correction(name=name, present=value)
        elif value == CANNOT_JUDGE:
            yield pb.Correction(name=name, cannot_judge=True)
        elif isinstance(value, str):
            yield pb.Correction(name=name, text=value)
        else:
            yield pb.Correction(name=name, probability=value)
