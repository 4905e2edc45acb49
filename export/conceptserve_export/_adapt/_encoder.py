"""Takes a bundle's encoder apart, and puts it together again with a new site's layers."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from conceptserve_export._graphs import FEATURES, add_heat_maps, to_onnx
from conceptserve_runtime._common import Floats, PreconditionError

#: Names the concepts' logits among the `offsets`.
CONCEPT_LOGITS = "concept_logits"
# The buffers of `ShiftScore`, as every release has exported them.
_WHITEN, _CLUSTERS = "top/m.shift.whiten", "top/m.shift.clusters"


def typical_features(encoder: onnx.ModelProto) -> tuple[Floats, Floats]:
    """Reads from the shift score the training clusters' centres, and its whitening matrix."""
    stored = {each.name: each for each in encoder.graph.initializer}
    if not {_WHITEN, _CLUSTERS} <= stored.keys():
        raise PreconditionError(
            "This bundle has no guard, and so no record of its training data to adapt from. "
            "Import it again with --data.",
            reason="GUARD_MISSING",
        )
    # By its place and not its name, since the exporter merges small constants that are equal.
    centred = next(node.input[0] for node in encoder.graph.node if _WHITEN in node.input)
    mean = next(node.input[1] for node in encoder.graph.node if centred in node.output)
    centre, whiten, directions = (
        numpy_helper.to_array(stored[name]) for name in (mean, _WHITEN, _CLUSTERS)
    )
    # Only its direction is stored. Along it, a centre is taken at the most probable length.
    white = directions.T @ whiten
    lengths = white @ (centre @ whiten) / np.square(white).sum(axis=1).clip(min=1e-30)
    return directions.T * lengths[:, None], whiten


def adapted_encoder(
    original: onnx.ModelProto,
    features: nn.Module,
    width: int,
    offsets: dict[str, Floats],
    pictures: tuple[nn.Module, Tensor] | None = None,
) -> onnx.ModelProto:
    """Puts `features` after the backbone, and before it any `pictures`, given with an example.

    Each of `offsets` is added to the encoder's output of that name, as far as the gate is open.
    """
    encoder = onnx.ModelProto()
    encoder.CopyFrom(original)
    graph = encoder.graph
    prefix = f"site{len(graph.node)}/"  # A bundle can be adapted to one site after another.
    if pictures:
        _insert(graph, graph.input[0].name, *pictures, ["matched"], f"{prefix}pictures/")
    _insert(graph, FEATURES, features, torch.zeros(2, width), ["matched", "gate"], prefix)

    producers = {name: node for node in graph.node for name in node.output}
    for kind, values in offsets.items():
        name = producers["concept_probs"].input[0] if kind == CONCEPT_LOGITS else kind
        node, own = producers[name], f"{prefix}{kind}/"
        node.output[list(node.output).index(name)] = f"{own}before"
        if kind != CONCEPT_LOGITS:  # One score reads the other, and has an offset of its own.
            _redirect(graph, name, f"{own}before")
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), f"{own}offset"))
        at = list(graph.node).index(node) + 1
        graph.node.insert(at, helper.make_node("Add", [f"{own}before", f"{own}gated"], [name]))
        graph.node.insert(
            at, helper.make_node("Mul", [f"{prefix}gate", f"{own}offset"], [f"{own}gated"])
        )
    add_heat_maps(encoder)
    return encoder


def _insert(
    graph: onnx.GraphProto,
    source: str,
    layer: nn.Module,
    example: Tensor,
    outputs: list[str],
    prefix: str,
) -> None:
    """Passes `source` through the layer, whose first output all its readers then get."""
    own = to_onnx(layer, {source: example}, outputs).graph
    own = onnx.compose.add_prefix_graph(own, prefix, rename_inputs=False)
    readers = _redirect(graph, source, prefix + outputs[0])
    for node in reversed(own.node):
        graph.node.insert(readers[0], node)
    graph.initializer.extend(own.initializer)


def _redirect(graph: onnx.GraphProto, old: str, new: str) -> list[int]:
    """Makes the nodes that read `old` read `new`. Returns their positions."""
    readers = [at for at, node in enumerate(graph.node) if old in node.input]
    for node in map(graph.node.__getitem__, readers):
        node.input[:] = [new if name == old else name for name in node.input]
    return readers
