"""The encoder's branch for heat maps: its last layers, run without each cell of the feature map.

A convolutional backbone ends by averaging a grid of cells. How far a score falls when one cell is
left out of that average is the cell's share in it. This needs no gradient and no family.

The branch is stored beside the graph and not in it, since a CUDA graph cannot hold an `If`.
"""

import base64

import numpy as np
import onnx

from conceptserve_runtime._onnx import HEAT_MAP_BRANCH
from ._onnx import FEATURES, MAIN_FEATURES, parse_graph

_KEEP_VALUES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze"}
_KEEP_VALUES |= {"DequantizeLinear", "QuantizeLinear"}
_PREFIX = "cells/"
_WITHOUT_EACH_CELL = """
    floats = Cast<to = 1>(map)
    grid = Shape<start = 2>(floats)
    by_channel = Flatten<axis = 2>(floats)
    cells = Transpose(by_channel)
    count = ReduceProd(grid)
    divisor = Cast<to = 1>(count)
    shares = Div(cells, divisor)
    without = Sub(whole, shares)
    rows = Concat<axis = 0>(whole, without)
"""


def add_heat_maps(encoder: onnx.ModelProto) -> bool:
    """Stores the branch in the encoder, if its backbone ends in an average. Says whether so."""
    producers = {name: node for node in encoder.graph.node for name in node.output}
    pooled = MAIN_FEATURES if MAIN_FEATURES in producers else FEATURES
    pool, concepts = producers.get(pooled), producers["concept_probs"]
    # PyTorch's own pooling ends by changing its strides, which is exported as a Gather.
    while pool and (pool.op_type in _KEEP_VALUES or pool.output[0].startswith("as_strided")):
        pool = producers.get(pool.input[0])
    if not pool or not _averages_the_grid(pool, encoder.graph) or concepts.op_type != "Sigmoid":
        return False

    branch = onnx.ModelProto()
    signature = "(float map, float whole) => (float rows)"
    own = parse_graph(signature, _WITHOUT_EACH_CELL, {}).graph.node
    top = _downstream(encoder.graph, pooled)
    names = {name: _PREFIX + name for node in (*own, *top) for name in node.output}
    for nodes, reads in ((own, {"map": pool.input[0], "whole": pooled}), (top, {})):
        reads = {**names, pooled: names["rows"], **reads}
        for node in nodes:
            branch.graph.node.add(
                op_type=node.op_type,
                input=[reads.get(name, name) for name in node.input],
                output=[names[name] for name in node.output],
                attribute=node.attribute,
            )
    branch.graph.node.append(
        onnx.helper.make_node("Identity", [names[concepts.input[0]]], [_PREFIX + "concept_logits"])
    )
    for name in ("grid", "concept_logits", "concept_probs", "context"):
        branch.graph.output.add(name=_PREFIX + name)
    text = base64.b64encode(branch.SerializeToString()).decode()
    others = {each.key: each.value for each in encoder.metadata_props}
    onnx.helper.set_model_props(encoder, others | {HEAT_MAP_BRANCH: text})
    return True


def _averages_the_grid(node: onnx.NodeProto, graph: onnx.GraphProto) -> bool:
    if node.op_type != "ReduceMean":
        return bool(node.op_type == "GlobalAveragePool")
    axes = [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name in node.input[1:]]
    return any(sorted(np.ravel(each) % 4) == [2, 3] for each in axes)


def _downstream(graph: onnx.GraphProto, source: str) -> list[onnx.NodeProto]:
    """The nodes that depend on `source`, in order."""
    reached, nodes = {source}, []
    for node in graph.node:
        if reached.intersection(node.input):
            reached.update(node.output)
            nodes.append(node)
    return nodes
