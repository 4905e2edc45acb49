"""Turns encodings and corrections into class probabilities, in each of the three modes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np

from conceptserve_runtime._common import (
    Floats,
    InvalidInputError,
    PreconditionError,
    quoted,
    softmax,
)
from conceptserve_runtime._onnx import PROBABILITIES, Graphs
from ._beliefs import Beliefs
from ._guard import Guard
from ._situation import Situation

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


@dataclass(slots=True)
class Decisions:
    """A batch of answers."""

    class_probs: Floats  # [N, L]
    concept_probs: Floats  # [N, K]
    #: [N]: 1 when the head decides alone, 0 when the corrections do.
    trust: Floats
    #: [N, L]: what the head alone says.
    head_probs: Floats
    #: [N, L, K], if the head answers through rules.
    rule_literals: Floats | None = None


class Decider:
    """Runs a bundle's head on whole arrays."""

    def __init__(self, graphs: Graphs) -> None:
        self._graphs = graphs
        self.extras = frozenset(graphs.manifest.extras)
        self.classes = len(graphs.manifest.classes)
        self.beliefs, self._guard = Beliefs(graphs.manifest), Guard.of(graphs.manifest)
        self.has_guard = {"evidence_logits", "shift_score"} <= self.extras
        # A head with no probabilities of its own gives logits.
        self._gives_logits = "class_probs" not in self.extras
        self._scores = list(PROBABILITIES if self._gives_logits else PROBABILITIES.values())
        self._outputs = [self._scores[0], "concepts", *(self.extras & {"rule_literals"})]
        self._prior: Floats | None = None

    def mode(self, asked: str | None) -> Mode:
        """Unset, it is guarded where the bundle has a guard."""
        if not asked:
            return Mode.GUARDED if self.has_guard else Mode.AS_TRAINED
        try:
            mode = asked if isinstance(asked, Mode) else Mode(asked.lower().replace("_", "-"))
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

    def complete(self, encodings: Mapping[str, Floats], **optional: Floats) -> dict[str, Floats]:
        """The encoder's outputs, plus what the guard needs to know before any correction."""
        if not self.has_guard:
            return dict(encodings)
        nothing = np.zeros_like(encodings["concept_probs"])
        alone = self.decide(encodings, nothing, nothing, Mode.AS_TRAINED, **optional)
        return {**encodings, UNCORRECTED: alone.class_probs}

    def decide(
        self,
        encodings: Mapping[str, Floats],
        mask: Floats,
        values: Floats,
        mode: Mode,
        **optional: Floats,
    ) -> Decisions:
        """One run of the head. `encodings` come from `complete`; `optional` are head inputs."""
        of_head, of_evidence = self._scores
        wanted = self._outputs if mode is Mode.AS_TRAINED else [*self._outputs, of_evidence]
        outputs = self._graphs.head(_feed(encodings, mask, values) | optional, wanted)
        if self._gives_logits:
            with np.errstate(all="ignore"):
                outputs |= {name: softmax(outputs[name]) for name in outputs.keys() & self._scores}
        answer = head_probs = outputs[of_head]
        if mode is Mode.CORRECTIONS_ONLY:
            answer, trust = outputs[of_evidence], np.zeros(len(mask), np.float32)
        elif mode is Mode.AS_TRAINED or not mask.any():
            trust = _ones(len(mask))
        else:
            said = mask * optional["stated"] if "stated" in optional else mask
            surprise = self.beliefs.surprises(encodings["concept_probs"], said, values).sum(axis=1)
            answer, trust = self.guarded(encodings, head_probs, outputs[of_evidence], surprise)
        concepts = self.beliefs.shares(outputs["concepts"], mask)
        return Decisions(answer, concepts, trust, head_probs, outputs.get("rule_literals"))

    def answer(self, situation: Situation, mode: Mode) -> Decisions:
        """`decide`, with the optional inputs that this head has."""
        optional = self._optional(situation)
        return self.decide(situation.encodings, situation.mask, situation.values, mode, **optional)

    def run(
        self, situation: Situation, outputs: Sequence[str], **more: np.ndarray
    ) -> dict[str, Floats]:
        """The head's own outputs."""
        feed = _feed(situation.encodings, situation.mask, situation.values)
        return self._graphs.head(feed | self._optional(situation) | more, outputs)

    def explain(self, situation: Situation, outputs: Sequence[str]) -> dict[str, Floats]:
        """`run`, with `contributions` and `bypass` switched on."""
        switch = {"explain": np.array(True)} if "explain" in self.extras else {}
        return self.run(situation, outputs, **switch)

    def guarded(
        self, encodings: Mapping[str, Floats], after: Floats, evidence: Floats, surprise: Floats
    ) -> tuple[Floats, Floats]:
        """The guard's answers and trust, for [N, L], or for [N, H, L] with H variants of each.

        `surprise` is [N], or [N, H].
        """
        before, shift_score = encodings[UNCORRECTED], encodings["shift_score"].reshape(-1, 1)
        if after.ndim == 3:
            before, shift_score = before[:, None], shift_score[:, None]
        prior = self.prior(encodings)
        return self._guard.weigh(before, after, evidence, prior, shift_score, surprise[..., None])

    def prior(self, encodings: Mapping[str, Floats]) -> Floats:
        """[1, L]: the evidence classifier with no evidence. Any encodings give the same."""
        if self._prior is None:
            first = {name: values[:1] for name, values in encodings.items()}
            nothing = np.zeros_like(first["concept_probs"])
            outputs = self._graphs.head(_feed(first, nothing, nothing), ["evidence_logits"])
            self._prior = np.maximum(softmax(outputs["evidence_logits"]), 1e-12)
        return self._prior

    def _optional(self, situation: Situation) -> dict[str, Floats]:
        optional = {}
        if situation.stated is not None and "stated" in self.extras:
            optional["stated"] = situation.stated
        if situation.judgeable is not None and "residual_scale" in self.extras:
            optional["residual_scale"] = situation.judgeable
        return optional


@lru_cache(maxsize=64)
def _ones(count: int) -> Floats:
    return np.broadcast_to(np.float32(1), count)  # Read-only, so it can be shared.


def _feed(encodings: Mapping[str, Floats], mask: Floats, values: Floats) -> dict[str, Floats]:
    probs, context = encodings["concept_probs"], encodings["context"]
    return {"concept_probs": probs, "context": context, "mask": mask, "values": values}
