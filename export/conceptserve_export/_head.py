"""The head graph: the family's head, the evidence classifier, and explanations on request."""

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from conceptserve_export._evidence import EvidenceClassifier
from conceptserve_export._onnx import give_default, to_onnx
from conceptserve_runtime._graphs import HEAD_INPUTS
from conceptserve_train._families._base import Family
from conceptserve_train._network import Network


@torch.no_grad()
def head_graph(network: Network, evidence: EvidenceClassifier | None) -> onnx.ModelProto:
    """Runs on the four inputs of the contract; every other input has a default."""
    family = network.family
    p, context = (output.clone() for output in family.encode(torch.zeros(2, network.width)))
    required = dict(zip(HEAD_INPUTS, (p, context, p.clone(), p.clone()), strict=True))
    of_family = {name: torch.full_like(p, value) for name, value in family.optional_inputs.items()}
    optional = of_family | ({"stated": torch.ones_like(p)} if evidence else {})

    head = _Head(family, evidence)
    model = to_onnx(head, required | optional, list(head.named(*(required | optional).values())))
    for name, default in optional.items():
        give_default(model, name, default[:1])
    if family.bottleneck_weights() is not None:
        explanation = _Explanation(family, p, context)
        _add_on_request(model, to_onnx(explanation, required | of_family, _EXPLANATIONS))
    return model


class _Head(nn.Module):
    def __init__(self, family: Family, evidence: EvidenceClassifier | None) -> None:
        super().__init__()
        self.family, self.evidence = family, evidence

    def named(
        self, p: Tensor, context: Tensor, mask: Tensor, values: Tensor, *optional: Tensor
    ) -> dict[str, Tensor]:
        of_family = dict(zip(self.family.optional_inputs, optional, strict=False))
        outputs = self.family.head(p, context, mask, values, **of_family)
        if self.evidence:
            outputs["evidence_logits"] = self.evidence(mask * optional[-1], values)
        return outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(*inputs).values())


_EXPLANATIONS = ("contributions", "bypass")


class _Explanation(nn.Module):
    """Splits the logits exactly: a constant, each concept's contribution, and the bypass.

    A contribution is what the concept's value adds, against an undecided 0.5. The bypass is what
    the input says with every concept undecided, against an input that says nothing.
    """

    constant: Tensor
    weights: Tensor

    def __init__(self, family: Family, p: Tensor, context: Tensor) -> None:
        super().__init__()
        self.family = family
        self.register_buffer("constant", self._undecided(p, 0 * context, {})["logits"][:1])
        weights = family.bottleneck_weights()
        assert weights is not None
        by_concept = weights.unflatten(1, (family.n_concepts, -1)).permute(1, 2, 0)  # [K, m, L]
        self.register_buffer("weights", (by_concept / family.temperature).contiguous())

    def forward(
        self, p: Tensor, context: Tensor, mask: Tensor, values: Tensor, *optional: Tensor
    ) -> tuple[Tensor, Tensor]:
        of_family = dict(zip(self.family.optional_inputs, optional, strict=True))
        undecided = self._undecided(p, context, of_family)
        actual = self.family.head(p, context, mask, values, **of_family)
        moved = actual["bottleneck"] - undecided["bottleneck"]  # [N, K, m]
        contributions = (moved.transpose(0, 1) @ self.weights).transpose(0, 1)  # [N, K, L]
        return contributions, undecided["logits"] - self.constant

    def _undecided(
        self, p: Tensor, context: Tensor, optional: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        ones = torch.ones_like(p)
        return self.family.head(p, context, ones, 0.5 * ones, **optional)


def _add_on_request(model: onnx.ModelProto, branch: onnx.ModelProto) -> None:
    """Adds the outputs of `branch`, empty unless the input `explain` is true.

    ONNX Runtime runs every node of a graph, whichever outputs are asked for, so they go in an If.
    """
    graph, shared = model.graph, {value.name for value in branch.graph.input}
    graph.output.extend(branch.graph.output)
    names = [output.name for output in branch.graph.output]

    asked = onnx.compose.add_prefix_graph(branch.graph, "explain/")
    del asked.input[:]
    for node in asked.node:
        bare = (name.removeprefix("explain/") for name in node.input)
        node.input[:] = [b if b in shared else n for n, b in zip(node.input, bare, strict=True)]

    empties, outputs = [], []
    for output in branch.graph.output:
        shape = [dim.dim_value for dim in output.type.tensor_type.shape.dim]  # The batch is 0.
        empty = helper.make_tensor("empty", TensorProto.FLOAT, shape, [])
        empties.append(helper.make_node("Constant", [], [f"no/{output.name}"], value=empty))
        outputs.append(helper.make_tensor_value_info(f"no/{output.name}", TensorProto.FLOAT, shape))
    not_asked = helper.make_graph(empties, "not_asked", [], outputs)

    for output in (*graph.output[-len(names) :], *asked.output):
        output.type.tensor_type.shape.dim[0].dim_param = "explained"
    graph.input.append(helper.make_tensor_value_info("explain", TensorProto.BOOL, []))
    give_default(model, "explain", torch.tensor(False))
    graph.node.append(
        helper.make_node("If", ["explain"], names, then_branch=asked, else_branch=not_asked)
    )
