import numpy as np
import onnx

from conceptserve_runtime._onnx import Addition, Node, cpu_session
from conceptserve_runtime._onnx._reducing import reduced

GRAPH = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20]>
    g (float[1,2] x, float[1,2] scale, bool flip) => (float[1,2] y, float[1,2] other)
    <float[1,2] scale = {3, 3}, bool flip = {1}, float[1,2] unused = {7, 7}> {
        scaled = Mul(x, scale)
        y = If(flip) <
            then_branch = a () => (float[1,2] flipped) { flipped = Neg(scaled) },
            else_branch = b () => (float[1,2] same) { same = Identity(x) }
        >
        other = Add(x, unused)
    }
""").SerializeToString()
X = np.float32([[1, 2]])


def test_only_what_an_output_needs_is_kept_even_if_a_branch_reads_it():
    content = reduced(GRAPH, ["y"], [])
    graph = onnx.load_from_string(content).graph
    assert [node.op_type for node in graph.node] == ["Mul", "If"]
    assert [each.name for each in (*graph.input, *graph.initializer)] == ["x", "scale", "flip"]
    assert cpu_session(content, 1).run(None, {"x": X})[0].tolist() == [[-3, -6]]


def test_added_nodes_read_the_graphs_values_and_their_own():
    nodes = [Node("all", "Concat", "other given stored", {"axis": 1})]
    addition = Addition(nodes, {"given": (1, 2)}, {"stored": np.array([[0.5]])}, ["all"])
    (answer,) = cpu_session(reduced(GRAPH, [], [addition]), 1).run(None, {"x": X, "given": X})
    assert answer.tolist() == [[8, 9, 1, 2, 0.5]]
