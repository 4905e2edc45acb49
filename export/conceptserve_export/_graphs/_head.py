"""The head graph: the family's head, the evidence classifier, and outputs on request."""

import copy
from functools import lru_cache
from typing import Protocol, runtime_checkable

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from conceptserve_export._guard import EvidenceClassifier
from conceptserve_runtime._onnx import HEAD_INPUTS, PROBABILITIES
from conceptserve_train._families import Family
from conceptserve_train._runs import Network
from ._mixture import mixture_of
from ._onnx import give_default, parse_graph, rename, to_onnx


@runtime_checkable
class Proposing(Protocol):
    """A family that proposes its own counterfactuals."""

    def counterfactuals(self, context: Tensor, q: Tensor) -> Tensor:
        """Returns [N, L, K]: for each class, the concept probabilities that would give it."""


@torch.no_grad()
def head_graph(network: Network, evidence: EvidenceClassifier | None) -> onnx.ModelProto:
    """Exports the head. It runs on the contract's four inputs; every other has a default."""
    family, sharpening = network.family, network.family._sharpening
    if sharpening is not None:  # It is added last, to the logits and to their parts alike.
        family = copy.deepcopy(family)
        family._sharpening = None
    mixture = mixture_of(family)
    model, explanation = mixture.head_graphs() if mixture else _traced(family, network)
    if sharpening is not None:
        _add_sharpening(model, explanation, sharpening)
    if evidence:
        _add_evidence(model, evidence, network.family.n_concepts)
    _add_probabilities(model.graph, network.family._task.link_operator)
    if explanation:
        _add_on_request(model, explanation, "explain", "explained")
    if isinstance(family, Proposing):
        _add_on_request(model, _proposals(family, network), "propose", "proposed")
    return model


def _traced(family: Family, network: Network) -> tuple[onnx.ModelProto, onnx.ModelProto | None]:
    """Exports the family's own head, and its explanation if it has an exact one."""
    p, context = map(torch.clone, family.encode(network.neck(torch.zeros(2, network.width))))
    inputs = dict(zip(HEAD_INPUTS, (p, context, p.clone(), p.clone()), strict=True))
    inputs |= {name: torch.full_like(p, value) for name, value in family.optional_inputs.items()}
    head = _Head(family)
    model = to_onnx(head, inputs, list(head(*inputs.values())))
    for name in family.optional_inputs:
        give_default(model, name, inputs[name][:1])
    if family.bottleneck_weights() is None:
        return model, None
    return model, to_onnx(_Explanation(family, p, context), inputs, _EXPLANATIONS)


class _Head(nn.Module):
    """A family's head, with positional inputs for the exporter."""

    def __init__(self, family: Family) -> None:
        super().__init__()
        self.family = family

    def forward(
        self, p: Tensor, context: Tensor, mask: Tensor, values: Tensor, *optional: Tensor
    ) -> dict[str, Tensor]:
        of_family = dict(zip(self.family.optional_inputs, optional, strict=True))
        return self.family.head(p, context, mask, values, **of_family)


_EXPLANATIONS = ("contributions", "bypass")


class _Explanation(nn.Module):
    """Splits the logits exactly: a constant, each concept's contribution, and the bypass.

    A contribution is what the concept's value adds, against an undecided 0.5. The bypass is what
    the input says with every concept undecided, against an input that says nothing.
    """

    def __init__(self, family: Family, p: Tensor, context: Tensor) -> None:
        super().__init__()
        self.family = family
        self.constant = nn.Buffer(self._undecided(p, 0 * context, {})["logits"][:1])
        weights = family.bottleneck_weights()
        assert weights is not None
        by_concept = weights.unflatten(1, (family.n_concepts, -1)).permute(1, 2, 0)  # [K, m, L]
        self.weights = nn.Buffer((by_concept / family.temperature).contiguous())

    def forward(
        self, p: Tensor, context: Tensor, mask: Tensor, values: Tensor, *optional: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the contributions [N, K, L] and the bypass [N, L]."""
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


def _proposals(family: Proposing, network: Network) -> onnx.ModelProto:
    """Exports the family's counterfactuals, which start from the head's corrected `concepts`."""
    p, context = network.family.encode(network.neck(torch.zeros(2, network.width)))
    inputs = {"context": context.clone(), "concepts": p}
    return to_onnx(_Proposals(family), inputs, ["counterfactuals"])


class _Proposals(nn.Module):
    """A family's counterfactuals, as a module for the exporter."""

    def __init__(self, family: Proposing) -> None:
        super().__init__()
        self.family = family

    def forward(self, context: Tensor, concepts: Tensor) -> tuple[Tensor]:
        return (self.family.counterfactuals(context, concepts),)


def _add_sharpening(
    model: onnx.ModelProto, explanation: onnx.ModelProto | None, weights: Tensor
) -> None:
    """Multiplies the logits, and the parts that explain them, by `exp(mask @ weights)`."""
    graphs = [model.graph, *([explanation.graph] if explanation else [])]
    renamed = {name: f"unsharpened_{name}" for name in ("logits", *_EXPLANATIONS)}
    for graph in graphs:
        rename(graph, renamed)
    body = """
        log_sharpness = MatMul(mask, sharpening)
        sharpness = Exp(log_sharpness)
        logits = Mul(unsharpened_logits, sharpness)
    """
    of_parts = """
        middle_axis = Constant<value_ints = [1]>()
        by_concept_sharpness = Unsqueeze(sharpness, middle_axis)
        contributions = Mul(unsharpened_contributions, by_concept_sharpness)
        bypass = Mul(unsharpened_bypass, sharpness)
    """
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.numpy(), "sharpening"))
    for graph, nodes in zip(graphs, (body, of_parts), strict=False):
        graph.node.extend(parse_graph("() => ()", nodes, {}).graph.node)


def _add_evidence(model: onnx.ModelProto, evidence: EvidenceClassifier, concepts: int) -> None:
    """Adds the classifier beside the head. It shares `mask` and `values`, and brings `stated`."""
    own = _traced_evidence(evidence, concepts)
    own = onnx.compose.add_prefix_graph(own, "evidence/", rename_inputs=False, rename_outputs=False)
    graph = model.graph
    graph.input.append(own.input[-1])
    graph.output.extend(own.output)
    graph.initializer.extend(own.initializer)
    graph.node.extend(own.node)
    give_default(model, "stated", torch.ones(1, concepts))


@lru_cache(maxsize=1)  # Models of the same data share their classifier, and tracing takes a second.
def _traced_evidence(evidence: EvidenceClassifier, concepts: int) -> onnx.GraphProto:
    inputs = {name: torch.ones(2, concepts) for name in ("mask", "values", "stated")}
    return to_onnx(_Evidence(evidence), inputs, ["evidence_logits"]).graph


class _Evidence(nn.Module):
    """The evidence classifier, reading only the corrections that are `stated`."""

    def __init__(self, classifier: EvidenceClassifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, mask: Tensor, values: Tensor, stated: Tensor) -> tuple[Tensor]:
        return (self.classifier(mask * stated, values),)


def _add_probabilities(graph: onnx.GraphProto, link: str) -> None:
    """Adds the task's link: one node costs a correction far less than NumPy's five calls."""
    for logits in [output for output in graph.output if output.name in PROBABILITIES]:
        graph.node.append(helper.make_node(link, [logits.name], [PROBABILITIES[logits.name]]))
        graph.output.add(name=PROBABILITIES[logits.name], type=logits.type)


def _add_on_request(
    model: onnx.ModelProto, branch: onnx.ModelProto, switch: str, rows: str
) -> None:
    """Adds the outputs of `branch`, whose axis `rows` is empty unless the input `switch` is true.

    ONNX Runtime runs every node of a graph, whichever outputs are asked for, so they go in an If.
    The branch may read any value of the head.
    """
    graph = model.graph
    graph.output.extend(branch.graph.output)
    names = [output.name for output in branch.graph.output]

    asked = onnx.compose.add_prefix_graph(branch.graph, f"{switch}/", rename_inputs=False)
    del asked.input[:]

    empties, outputs = [], []
    for output in branch.graph.output:
        shape = [dim.dim_value for dim in output.type.tensor_type.shape.dim]  # The batch is 0.
        empty = helper.make_tensor("empty", TensorProto.FLOAT, shape, [])
        empties.append(helper.make_node("Constant", [], [f"no/{output.name}"], value=empty))
        outputs.append(helper.make_tensor_value_info(f"no/{output.name}", TensorProto.FLOAT, shape))
    not_asked = helper.make_graph(empties, "not_asked", [], outputs)

    for output in (*graph.output[-len(names) :], *asked.output):
        output.type.tensor_type.shape.dim[0].dim_param = rows
    graph.input.append(helper.make_tensor_value_info(switch, TensorProto.BOOL, []))
    give_default(model, switch, torch.tensor(False))
    graph.node.append(
        helper.make_node("If", [switch], names, then_branch=asked, else_branch=not_asked)
    )
