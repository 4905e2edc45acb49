"""The quick road for a lone correction, where calls to NumPy would be most of the cost.

Each mode gets only the nodes of the head that it needs, bound to buffers once. The guard's
arithmetic follows as further nodes. The answers are those of `Engine.answer`.
"""

import math
from collections.abc import Mapping
from operator import itemgetter

import numpy as np

from conceptserve_runtime._common import Floats, Row
from conceptserve_runtime._onnx import Addition, BoundHead, Node
from ._batch import UNCERTAINTY, UNCORRECTED, Answers
from ._corrections import Beliefs, Resolved
from ._guard import MOST_RELIABLE, TINY, Guard, Mode

_FULL_TRUST = np.broadcast_to(np.float32(1), 1)


class LoneReviews:
    """Answers through `heads`. The guarded one, if there is one, ends in `guard_nodes`."""

    def __init__(self, heads: Mapping[Mode, BoundHead], guard: Guard, beliefs: Beliefs) -> None:
        self.heads, self._guard, self._beliefs = heads, guard, beliefs

    def answer(self, kept: Mapping[str, Row], said: Resolved, mode: Mode) -> Answers | None:
        """Returns None for a review that needs the whole head.

        All but the probabilities are views of this thread's buffers, until its next call.
        """
        head = self.heads.get(mode)
        if head is None or said.stated is not None or said.judgeable is not None:
            return None
        inputs, outputs = head.inputs, head.outputs
        inputs["concept_probs"][:], inputs["context"][:] = kept["concept_probs"], kept["context"]
        mask, values = inputs["mask"], inputs["values"]
        mask[:] = values[:] = head.zeros
        for column, value in said.settled.items():
            mask[column], values[column] = 1.0, value
        if mode is Mode.GUARDED:
            answer, trust = self._guarded(head, kept, said)
        else:
            head.run()
            answer, trust = outputs["class_probs"], _FULL_TRUST
        concepts = self._beliefs.shares(outputs["concepts"].copy(), head.arrays["mask"])
        spread = itemgetter(*UNCERTAINTY)(outputs) if UNCERTAINTY[0] in outputs else None
        literals = outputs.get("rule_literals")
        return Answers(answer.copy(), concepts, trust, outputs["class_probs"], literals, spread)

    def _guarded(
        self, head: BoundHead, kept: Mapping[str, Row], said: Resolved
    ) -> tuple[Floats, Floats]:
        surprise = self._beliefs.surprise_of(head.arrays["concept_probs"], said.settled)
        falling = 1 / (1 + math.exp(min(4 * float(kept["shift_score"][0]) - 5, 50)))
        reliability = min(max(falling, self._guard.flagged_reliability), MOST_RELIABLE)
        news = -math.expm1(-4 * surprise)
        doubt, share = (1 - reliability) * news + TINY, reliability * (1 - news)
        inputs, outputs = head.inputs, head.outputs
        inputs["guard/before"][:] = before = kept[UNCORRECTED]
        inputs["guard/faith"][0], inputs["guard/doubt"][0] = 1 - doubt, doubt
        inputs["guard/floor"][0] = news * 0.001 / len(before) + TINY
        inputs["guard/kept"][0], inputs["guard/kept"][1] = share, 1 - share
        head.run()
        trust = share + (1 - share) * outputs["guard/trusts"].item(0)
        return outputs["guard/answer"], np.array([trust], np.float32)


def guard_nodes(guard: Guard, prior: Floats) -> Addition:
    """`Guard.weigh` for one row. A product of matrices stands for several steps where it can."""
    a = guard.head_weight
    exponents = {"guard/hedged": a, "guard/blended": 1 - a, "guard/likelihood": 1.25 * (1 - a)}
    exponents = {name: power for name, power in exponents.items() if power}  # Or 0 * log(0).
    nodes = [
        Node("guard/likelihood", "Div", "evidence_probs guard/prior"),
        Node("guard/believed", "Mul", "guard/before guard/faith"),
        Node("guard/foreseen", "Gemm", "guard/believed guard/likelihood", {"transB": 1}),
        Node("guard/odds", "Concat", "guard/foreseen guard/doubt", {"axis": 1}),
        Node("guard/trusts", "LpNormalization", "guard/odds", {"p": 1}),
        Node("guard/answers", "Concat", "class_probs evidence_probs", {"axis": 0}),
        Node("guard/hedged", "Gemm", "guard/trusts guard/answers guard/floor"),
        Node("guard/positive", "Add", "guard/before guard/tiny"),
        Node("guard/log_before", "Log", "guard/positive"),
        Node("guard/log_hint", "Gemm", "guard/eighth guard/log_before guard/rest_of_hint"),
        Node("guard/hint", "Softmax", "guard/log_hint"),
        Node("guard/blended", "Gemm", "guard/doubt guard/hint guard/believed"),
        Node("guard/factors", "Concat", " ".join(exponents), {"axis": 0}),
        Node("guard/logs", "Log", "guard/factors"),
        Node("guard/log_weighed", "MatMul", "guard/exponents guard/logs"),
        Node("guard/weighed", "Softmax", "guard/log_weighed"),
        Node("guard/ends", "Concat", "class_probs guard/weighed", {"axis": 0}),
        Node("guard/answer", "MatMul", "guard/kept guard/ends"),
    ]
    numbers = dict.fromkeys(("guard/faith", "guard/doubt", "guard/floor"), (1, 1))
    constants = {
        "guard/prior": prior,
        "guard/tiny": np.array(1e-12),
        "guard/eighth": np.array([[0.125]]),
        "guard/rest_of_hint": 0.875 * np.log(prior),
        "guard/exponents": np.array([[*exponents.values()]]),
    }
    inputs = {"guard/before": prior.shape, "guard/kept": (1, 2), **numbers}
    return Addition(nodes, inputs, constants, ["guard/answer", "guard/trusts"])
