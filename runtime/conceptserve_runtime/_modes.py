"""Turns encodings and corrections into class probabilities, in each of the three modes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from conceptserve_runtime._arrays import Floats, softmax
from conceptserve_runtime._errors import InvalidInputError, PreconditionError, quoted
from conceptserve_runtime._graphs import Graphs
from conceptserve_runtime._guard import guard

# Kept beside the encoder's outputs, so that a guarded correction costs one row of the head.
UNCORRECTED = "uncorrected_probs"


class Mode(StrEnum):
    """Who decides the label."""

    #: The model and the corrections, each as far as it can be trusted on this input.
    GUARDED = "guarded"
    #: The model's head alone, as published.
    AS_TRAINED = "as-trained"
    #: The corrections alone; the input is ignored.
    CORRECTIONS_ONLY = "corrections-only"


@dataclass(frozen=True, slots=True)
class Decisions:
    """A batch of answers."""

    class_probs: Floats  # [N, L]
    concept_probs: Floats  # [N, K]
    #: [N]: 1 when the head decides alone, 0 when the corrections do.
    trust: Floats
    #: [N, L]: what the head alone says.
    head_probs: Floats


class Decider:
    """Runs a bundle's head on whole arrays."""

    def __init__(self, graphs: Graphs) -> None:
        self._graphs = graphs
        self.has_guard = {"evidence_logits", "shift_score"} <= set(graphs.manifest.extras)
        self._prior: Floats | None = None

    def mode(self, asked: str | None) -> Mode:
        """Unset, it is guarded where the bundle has a guard."""
        if not asked:
            return Mode.GUARDED if self.has_guard else Mode.AS_TRAINED
        try:
            mode = Mode(asked.lower().replace("_", "-"))
        except ValueError:
            raise InvalidInputError(
                f"The mode is one of {', '.join(Mode)}, not {quoted(asked)}.",
                reason="UNKNOWN_MODE",
                field="mode",
            ) from None
        if mode is not Mode.AS_TRAINED and not self.has_guard:
            raise PreconditionError(
                f"The model {self._graphs.manifest.name!r} has no guard, so its only mode is "
                "as-trained. Import it with --data to add one.",
                reason="GUARD_MISSING",
                field="mode",
            )
        return mode

    def complete(self, encodings: Mapping[str, Floats]) -> dict[str, Floats]:
        """The encoder's outputs, plus what the guard needs to know before any correction."""
        if not self.has_guard:
            return dict(encodings)
        nothing = np.zeros_like(encodings["concept_probs"])
        logits = self._graphs.head(_feed(encodings, nothing, nothing), ["logits"])["logits"]
        return {**encodings, UNCORRECTED: softmax(logits)}

    def decide(
        self,
        encodings: Mapping[str, Floats],
        mask: Floats,
        values: Floats,
        mode: Mode,
        **optional: Floats,
    ) -> Decisions:
        """One run of the head. `encodings` come from `complete`; `optional` are head inputs."""
        wanted = [
            "logits",
            "concepts",
            *(["evidence_logits"] if mode is not Mode.AS_TRAINED else []),
        ]
        outputs = self._graphs.head(_feed(encodings, mask, values) | optional, wanted)
        head_probs, concepts = softmax(outputs["logits"]), outputs["concepts"]
        if mode is Mode.AS_TRAINED:
            return Decisions(head_probs, concepts, np.ones(len(mask), np.float32), head_probs)
        evidence = softmax(outputs["evidence_logits"])
        if mode is Mode.CORRECTIONS_ONLY:
            return Decisions(evidence, concepts, np.zeros(len(mask), np.float32), head_probs)
        before, shift_score = encodings[UNCORRECTED], encodings["shift_score"].reshape(-1, 1)
        answer, trust = guard(before, head_probs, evidence, self.prior(encodings), shift_score)
        return Decisions(answer, concepts, trust, head_probs)

    def prior(self, encodings: Mapping[str, Floats]) -> Floats:
        """[1, L]: the evidence classifier with no evidence. Any encodings give the same."""
        if self._prior is None:
            first = {name: values[:1] for name, values in encodings.items()}
            nothing = np.zeros_like(first["concept_probs"])
            outputs = self._graphs.head(_feed(first, nothing, nothing), ["evidence_logits"])
            self._prior = np.maximum(softmax(outputs["evidence_logits"]), 1e-12)
        return self._prior


def _feed(encodings: Mapping[str, Floats], mask: Floats, values: Floats) -> dict[str, Floats]:
    probs, context = encodings["concept_probs"], encodings["context"]
    return {"concept_probs": probs, "context": context, "mask": mask, "values": values}
