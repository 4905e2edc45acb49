"""The encoder graph: the backbone, then the concept layers and the shift score in float32."""

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from conceptserve_export._guard import ShiftScore
from conceptserve_runtime._common import Floats
from conceptserve_runtime._onnx import Session
from conceptserve_train._runs import Network
from ._backbone import FEATURES
from ._mixture import mixture_of
from ._onnx import to_onnx


def top_graph(network: Network, shift: ShiftScore | None) -> onnx.ModelProto:
    """Exports the layers from the backbone's features to every output of the encoder."""
    outputs = ["concept_probs", "context", *(["shift_score", "embedding"] if shift else [])]
    return to_onnx(_Top(network, shift), {FEATURES: torch.zeros(2, network.width)}, outputs)


def encoder_graph(backbone: onnx.ModelProto, top: onnx.ModelProto) -> onnx.ModelProto:
    """Joins the backbone and the top into the encoder."""
    renamed = onnx.compose.add_prefix(top, "top/", rename_outputs=False)
    renamed.ir_version = backbone.ir_version
    return onnx.compose.merge_models(
        backbone,
        renamed,
        [(FEATURES, f"top/{FEATURES}")],
        name="encoder",
        doc_string="",
        producer_name="conceptserve",
    )


def split_encoder(content: bytes) -> tuple[bytes, bytes]:
    """Cuts an encoder that `encoder_graph` joined back into its backbone and its top."""
    model = onnx.load_from_string(content)
    graph = model.graph
    graph.value_info.append(
        onnx.helper.make_tensor_value_info(FEATURES, onnx.TensorProto.FLOAT, None)
    )
    parts, outputs = onnx.utils.Extractor(model), [output.name for output in graph.output]
    backbone = parts.extract_model([graph.input[0].name], [FEATURES])
    top = parts.extract_model([FEATURES], outputs)
    return backbone.SerializeToString(), top.SerializeToString()


def run_top(top: Session, h: Tensor) -> dict[str, Floats]:
    """Computes the encoder's outputs from its backbone's features."""
    names = [output.name for output in top.get_outputs()]
    parts = [top.run(None, {FEATURES: rows.numpy()}) for rows in h.split(64)]
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


class _Top(nn.Module):
    """The encoder's layers after the backbone."""

    def __init__(self, network: Network, shift: ShiftScore | None) -> None:
        super().__init__()
        self.neck, self.shift = network.neck, shift
        self.family = mixture_of(network.family) or network.family

    def forward(self, h: Tensor) -> tuple[Tensor, ...]:
        """Returns the concepts, the context and, with a guard, the shift score's outputs."""
        return (*self.family.encode(self.neck(h)), *(self.shift(h) if self.shift else ()))
