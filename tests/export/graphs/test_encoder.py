import numpy as np

from conceptserve_export._graphs._encoder import encoder_graph
from conceptserve_export._graphs._onnx import parse_graph
from conceptserve_runtime._onnx._sessions import cpu_session

BRANCHING = """
    negated = Neg(h)
    out = If(always) <
        then_branch = yes () => (float[N, 2] same) { same = Identity(negated) },
        else_branch = no () => (float[N, 2] size) { size = Abs(negated) }
    >
"""


def test_a_branch_in_a_familys_layers_still_reads_the_values_around_it():
    backbone = parse_graph("(float[N, 2] x) => (float[N, 2] h)", "h = Relu(x)", {})
    top = parse_graph("(float[N, 2] h) => (float[N, 2] out)", BRANCHING, {"always": np.array(True)})
    session = cpu_session(encoder_graph(backbone, top).SerializeToString(), 1)
    assert session.run(["out"], {"x": np.float32([[1, 2]])})[0].tolist() == [[-1, -2]]
