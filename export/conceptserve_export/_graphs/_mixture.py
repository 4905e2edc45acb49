"""A head that pays only for the corrected concepts, for families that mix two embeddings.

With p predicted, q corrected and s the `residual_scale`, a concept's embedding is

    mix(q, shared) + s * (predicted + (q - p) * slope)

where `predicted` is the input's own pair mixed by p, and `slope` is that pair's difference. The
label layer is linear. So the encoder puts the logits of all the `predicted` parts in the context,
and the head adds the change, reading the label's weights only where there is one.

The graphs are written out because PyTorch's exporter adds many nodes, and on so little data
the nodes are the cost.
"""

from collections.abc import Mapping

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from conceptserve_train._families import Family, MixingFamily, mix
from ._onnx import give_default, parse_graph

_HEAD = """
    p, base, flat_predicted, flat_slope = Split<axis = 1>(context, parts)
    predicted = Reshape(flat_predicted, by_concept)
    slope = Reshape(flat_slope, by_concept)
    corrected = Greater(mask, half)
    concepts = Where(corrected, values, concept_probs)
    moved = Sub(concepts, p)
    step = Reshape(moved, column)
    along = Mul(step, slope)
    own = Add(predicted, along)
    {embeddings}
    touched = Greater(distances, thresholds)
    changes = Compress<axis = 1>(change, touched)
    flat_changes = Flatten(changes)
    weights = Compress<axis = 0>(label_weights, touched)
    flat_weights = Flatten<axis = 2>(weights)
    logits = Gemm(flat_changes, flat_weights, unchanged)
"""
_OWN_ONLY = {
    "embeddings": """
        bottleneck = Identity(own)
        change = Identity(along)
        unchanged = Identity(base)
        distances = ReduceL1<keepdims = 0>(moved, first_axis)
    """,
    "whole_slope": "whole_slope = Identity(slope)",
}
_SHARED_AND_SCALED = {
    "embeddings": """
        scale = Reshape(residual_scale, column)
        scaled = Mul(scale, own)
        q = Reshape(concepts, column)
        shared_gain = Mul(q, shared_slope)
        shared = Add(shared_absent, shared_gain)
        bottleneck = Add(shared, scaled)
        change = Sub(scaled, predicted)
        unchanged = Gemm(concepts, shared_logits, base)
        rescaled = Sub(residual_scale, one)
        moves = Concat<axis = 0>(moved, rescaled)
        distances = ReduceL1<keepdims = 0>(moves, first_axis)
    """,
    "whole_slope": """
        own_slope = Mul(scale, slope)
        whole_slope = Add(own_slope, shared_slope)
    """,
}
# The same split as that of `_head._Explanation`.
_EXPLANATION = """
    {whole_slope}
    lean = Sub(concepts, half)
    lean_column = Reshape(lean, column)
    against_undecided = Mul(lean_column, whole_slope)
    concept_first = Transpose<perm = [1, 0, 2]>(against_undecided)
    weighted = MatMul(concept_first, label_weights)
    contributions = Transpose<perm = [1, 0, 2]>(weighted)
    explained = ReduceSum<keepdims = 0>(weighted, first_axis)
    varying = Sub(logits, constant)
    bypass = Sub(varying, explained)
"""


class MixtureExport(nn.Module):
    """A mixing family as it is exported: `encode` for the encoder, and the head's two graphs."""

    def __init__(self, family: MixingFamily) -> None:
        super().__init__()
        self.family = family
        self._fragments = _OWN_ONLY if family.shared_embeddings() is None else _SHARED_AND_SCALED

    def encode(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """`concept_probs`, and a `context` of p, the base logits, `predicted` and `slope`."""
        p, context = self.family.encode(h)
        own = self.family.own_embeddings(p, context)  # [N, K, 2, m]
        predicted, slope = mix(p, own), own[:, :, 0] - own[:, :, 1]
        # The head adds what the shared embeddings gain from absent to q.
        shared = self.family.shared_embeddings()
        base = self._logits(predicted if shared is None else predicted + shared[:, 1])
        return p, torch.cat([p, base, predicted.flatten(1), slope.flatten(1)], dim=1)

    def head_graphs(self) -> tuple[onnx.ModelProto, onnx.ModelProto]:
        """The head, and the branch for `contributions` and `bypass`, which reads its values."""
        concepts, classes = self.family.n_concepts, self.family.n_classes
        constants, row = self._constants(), f"float[N, {concepts}]"
        inputs = f"{row} concept_probs, float[N, {sum(constants['parts'])}] context, "
        inputs += f"{row} mask, {row} values"
        if self._fragments is _SHARED_AND_SCALED:
            # Not N: ONNX Runtime would take the default's single row for a whole batch.
            inputs += f", float[scaled, {concepts}] residual_scale"
        outputs = f"float[N, {classes}] logits, {row} concepts, "
        outputs += f"float[N, {concepts}, {constants['by_concept'][2]}] bottleneck"
        head = parse_graph(
            f"({inputs}) => ({outputs})", _HEAD.format_map(self._fragments), constants
        )
        if self._fragments is _SHARED_AND_SCALED:
            give_default(head, "residual_scale", torch.ones(1, concepts))
        outputs = f"float[N, {concepts}, {classes}] contributions, float[N, {classes}] bypass"
        return head, parse_graph(f"() => ({outputs})", _EXPLANATION.format_map(self._fragments), {})

    def _logits(self, embeddings: Tensor) -> Tensor:
        logits: Tensor = self.family.label_layer(embeddings.flatten(1))
        return logits / self.family.temperature

    @torch.no_grad()
    def _constants(self) -> Mapping[str, np.ndarray]:
        family, shared = self.family, self.family.shared_embeddings()
        concepts, weights = family.n_concepts, family.bottleneck_weights()
        weights = weights.T.unflatten(0, (concepts, -1)) / family.temperature  # [K, m, L]
        size = weights.shape[1]
        undecided = torch.zeros(concepts, size) if shared is None else shared.mean(dim=1)
        floats = {
            "half": torch.tensor(0.5),
            # The first concept always counts as touched, so that no product is of empty matrices.
            "thresholds": torch.tensor([-1.0] + [0.0] * (concepts - 1)),
            "label_weights": weights,
            "constant": self._logits(undecided[None]),
        }
        if shared is not None:
            slope = shared[:, 0] - shared[:, 1]
            floats["one"], floats["shared_slope"] = torch.tensor(1.0), slope
            floats["shared_logits"] = torch.einsum("km,kml->kl", slope, weights)
            floats["shared_absent"] = shared[:, 1]
        shapes = {
            "parts": [concepts, family.n_classes, concepts * size, concepts * size],
            "by_concept": [-1, concepts, size],
            "column": [-1, concepts, 1],
            "first_axis": [0],
        }
        return {name: value.numpy() for name, value in floats.items()} | {
            name: np.array(value, np.int64) for name, value in shapes.items()
        }


def mixture_of(family: Family) -> MixtureExport | None:
    """Returns the family's cheaper form, or None if its own head is exported."""
    return MixtureExport(family) if isinstance(family, MixingFamily) and family.only_mixes else None
