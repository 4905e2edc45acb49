"""Turns a PyTorch network into the two ONNX graphs: the encoder and the head."""

from ._colours import Colours
from ._encoder import (
    Backbone,
    encoder_graph,
    run_backbone,
    run_top,
    split_encoder,
    states_graph,
    top_graph,
)
from ._head import head_graph
from ._heat_maps import add_heat_maps
from ._onnx import BATCH_AXIS, FEATURES, OPSET, strip_notes, to_onnx
