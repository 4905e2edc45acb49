"""The encoder graph: the backbone, then the concept layers and the shift score in float32."""

import onnx
import torch
from torch import Tensor, nn

from conceptserve_export._backbone import FEATURES
from conceptserve_export._onnx import to_onnx
from conceptserve_export._shift_score import ShiftScore
from conceptserve_train._network import Network


def top_graph(network: Network, shift: ShiftScore | None) -> onnx.ModelProto:
    """From the backbone's features to every output of the encoder."""
    outputs = ["concept_probs", "context", *(["shift_score", "embedding"] if shift else [])]
    return to_onnx(_Top(network, shift), {FEATURES: torch.zeros(2, network.width)}, outputs)


def encoder_graph(backbone: onnx.ModelProto, top: onnx.ModelProto) -> onnx.ModelProto:
    """The two, joined."""
    outputs = [output.name for output in top.graph.output]
    renamed = onnx.compose.add_prefix(top, "top/")
    renamed.ir_version = backbone.ir_version
    for node in renamed.graph.node:
        for names in (node.input, node.output):
            names[:] = [name[4:] if name[4:] in outputs else name for name in names]
    for output, name in zip(renamed.graph.output, outputs, strict=True):
        output.name = name
    return onnx.compose.merge_models(
        backbone,
        renamed,
        [(FEATURES, f"top/{FEATURES}")],
        name="encoder",
        doc_string="",
        producer_name="conceptserve",
    )


class _Top(nn.Module):
    def __init__(self, network: Network, shift: ShiftScore | None) -> None:
        super().__init__()
        self.neck, self.family, self.shift = network.neck, network.family, shift

    def forward(self, h: Tensor) -> tuple[Tensor, ...]:
        return (*self.family.encode(self.neck(h)), *(self.shift(h) if self.shift else ()))
