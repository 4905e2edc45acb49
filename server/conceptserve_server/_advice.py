"""The optional parts of a reply: the ranking, the explanation and what is recalled."""

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._advice import AdviceRequest, Adviser, Explanation, Policy
from conceptserve_runtime._common import PreconditionError
from conceptserve_runtime._decision import Outcome, Review
from conceptserve_server._messages import correction_messages
from conceptserve_server._stores import Entry, Memory

_POLICY_NUMBERS = {policy: getattr(pb, f"POLICY_{policy.name}") for policy in Policy}
_POLICIES = {pb.POLICY_UNSPECIFIED: None} | {n: policy for policy, n in _POLICY_NUMBERS.items()}


class AskedAdvice:
    """One request's `Advice`. Making it checks it; `write` does the work, on any thread."""

    def __init__(
        self, asked: pb.Advice, adviser: Adviser, memory: Memory | None, least_similarity: float
    ) -> None:
        self._least_similarity = least_similarity
        self._memory = require_memory(memory) if asked.recall else None
        options = asked.suggest
        weight = options.cost_weight if options.HasField("cost_weight") else None
        name = _POLICIES.get(options.policy, str(options.policy))
        classes = asked.explain.classes if asked.HasField("explain") else None
        request = AdviceRequest(asked.HasField("suggest"), name, options.costs, weight, classes)
        self._advise = adviser.prepare(request)

    def write(self, reply: pb.Prediction, review: Review, outcome: Outcome) -> None:
        """Adds to `reply` in place."""
        advice = self._advise(review, outcome)
        if advice.policy:
            reply.ranking.policy = _POLICY_NUMBERS[advice.policy]
            reply.ranking.groups.extend(advice.groups)
            reply.ranking.scores.extend(advice.scores)
        if advice.explanation:
            _write_explanation(reply.explanation, advice.explanation)
        if self._memory:
            entries = self._memory.recall(review.encoded, self._least_similarity)
            reply.recalled.extend(map(entry_message, entries))


def require_memory(memory: Memory | None) -> Memory:
    """The server's memory, if the operator gave it one."""
    if memory is None:
        raise PreconditionError(
            "This server has no memory. Start it with --memory FILE.", reason="MEMORY_DISABLED"
        )
    return memory


def entry_message(entry: Entry) -> pb.MemoryEntry:
    """A remembered entry, without its embedding."""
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


def _write_explanation(reply: pb.Explanation, explanation: Explanation) -> None:
    reply.head_label = explanation.head_label
    reply.uncorrected_label = explanation.uncorrected_label
    for name, each in explanation.classes.items():
        reply.classes.add(
            name=name,
            contributions=list(each.contributions.values()),
            changes=[each.changes.get(concept, 0.0) for concept in each.contributions],
            bypass=each.bypass,
            bypass_share=each.bypass_share,
            baseline=each.baseline,
            uncorrected_probability=each.uncorrected_probability,
        )
