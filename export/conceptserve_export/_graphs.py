"""Builds the two graphs of the contract from a network."""

import onnx
import torch
from torch import Tensor, nn

from conceptserve_export._onnx import give_default, to_onnx
from conceptserve_runtime._graphs import HEAD_INPUTS
from conceptserve_train._families._base import Family
from conceptserve_train._network import Network

EMBEDDING = "embedding"


def backbone_graph(network: Network, input_name: str, example: Tensor) -> onnx.ModelProto:
    """The costly part of the encoder, and the only part that changes precision."""
    return to_onnx(network.backbone, {input_name: example}, [EMBEDDING])


def encoder_graph(network: Network, backbone: onnx.ModelProto) -> onnx.ModelProto:
    """`backbone`, followed by the family's concept layers in float32."""
    example = torch.zeros(2, len(network.neck.mean))
    top = to_onnx(_ConceptLayers(network), {"h": example}, ["concept_probs", "context"])
    return join(backbone, top, outputs=["concept_probs", "context"])


def head_graph(network: Network) -> onnx.ModelProto:
    """The head, with the family's optional inputs and outputs."""
    family = network.family
    with torch.no_grad():
        p, context = family.encode(torch.zeros(2, len(network.neck.mean)))
        inputs = dict(zip(HEAD_INPUTS, (p, context, p.clone(), p.clone()), strict=True))
        optional = {k: torch.full_like(p, value) for k, value in family.optional_inputs.items()}
        outputs = list(family.head(*inputs.values(), **optional))
    model = to_onnx(_Head(family), inputs | optional, outputs)
    for name, default in optional.items():
        give_default(model, name, default[:1])
    return model


def join(backbone: onnx.ModelProto, top: onnx.ModelProto, outputs: list[str]) -> onnx.ModelProto:
    """Feeds the backbone's embedding to `top`."""
    top = onnx.compose.add_prefix(top, "top/", rename_inputs=False, rename_outputs=False)
    top.ir_version = backbone.ir_version
    links = [(EMBEDDING, top.graph.input[0].name)]
    return onnx.compose.merge_models(
        backbone,
        top,
        links,
        outputs=outputs,
        name="encoder",
        doc_string="",
        producer_name="conceptserve",
    )


class _ConceptLayers(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.neck, self.family = network.neck, network.family

    def forward(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        return self.family.encode(self.neck(embedding))


class _Head(nn.Module):
    def __init__(self, family: Family) -> None:
        super().__init__()
        self.family = family

    def forward(
        self, p: Tensor, context: Tensor, mask: Tensor, values: Tensor, *optional: Tensor
    ) -> tuple[Tensor, ...]:
        named = dict(zip(self.family.optional_inputs, optional, strict=True))
        return tuple(self.family.head(p, context, mask, values, **named).values())
