"""Cuts a graph down to some of its outputs, and adds nodes to it, without the `onnx` package.

ONNX Runtime runs every node, whichever outputs are asked for, and on one row the nodes are the
cost. Only the fields that are needed are declared here; protobuf keeps the others as they are.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from conceptserve_runtime._common import Floats

# The numbers are those of onnx.proto. A name that ends in "s" is a repeated field.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Model": {"graph": (7, "Graph")},
    "Graph": {
        "nodes": (1, "Node"),
        "constants": (5, "Tensor"),
        "inputs": (11, "Value"),
        "outputs": (12, "Value"),
    },
    "Node": {
        "inputs": (1, "string"),
        "outputs": (2, "string"),
        "operator": (4, "string"),
        "attributes": (5, "Attribute"),
    },
    "Attribute": {
        "name": (1, "string"),
        "number": (3, "int64"),
        "graph": (6, "Graph"),
        "kind": (20, "int32"),
    },
    "Tensor": {
        "sizes": (1, "int64"),
        "element": (2, "int32"),
        "name": (8, "string"),
        "content": (9, "bytes"),
    },
    "Value": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor": (1, "TensorType")},
    "TensorType": {"element": (1, "int32")},
}
_FLOAT_ELEMENT, _INTEGER_KIND = 1, 2


class Node(NamedTuple):
    """One step of a graph. `inputs` are names with spaces between them."""

    output: str
    operator: str
    inputs: str
    attributes: Mapping[str, int] = {}


@dataclass(frozen=True)
class Addition:
    """Nodes that follow a graph's own, and may read any of its values. All are float32."""

    nodes: Sequence[Node] = ()
    #: The shape of each further input.
    inputs: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    constants: Mapping[str, Floats] = field(default_factory=dict)
    outputs: Sequence[str] = ()


def reduced(content: bytes, outputs: Sequence[str], additions: Sequence[Addition]) -> bytes:
    """Returns a graph that gives only `outputs` and the additions', and takes no optional input."""
    model = _Model.FromString(content)
    graph = model.graph
    needed, nodes = {*outputs}, []
    for addition in additions:
        _add(graph, addition)
        needed.update(addition.outputs)
    _keep(graph.outputs, needed)
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(filter(None, node.outputs)):
            needed.update(_names_read(node))
            nodes.append(node)
    del graph.nodes[:]
    graph.nodes.extend(reversed(nodes))
    # An optional input's default is a constant of its name, which can now be folded.
    _keep(graph.inputs, {each.name for each in graph.inputs} - {c.name for c in graph.constants})
    _keep(graph.constants, needed)
    return bytes(model.SerializeToString())


def _add(graph: Any, addition: Addition) -> None:
    for output, operator, inputs, attributes in addition.nodes:
        node = graph.nodes.add(inputs=inputs.split(), outputs=[output], operator=operator)
        for name, number in attributes.items():
            node.attributes.add(name=name, number=number, kind=_INTEGER_KIND)
    for name, values in addition.constants.items():
        content = np.asarray(values, "<f4").tobytes()
        graph.constants.add(name=name, sizes=values.shape, element=_FLOAT_ELEMENT, content=content)
    for declared, names in ((graph.inputs, addition.inputs), (graph.outputs, addition.outputs)):
        for name in names:
            declared.add(name=name, type={"tensor": {"element": _FLOAT_ELEMENT}})


def _names_read(node: Any) -> Iterator[str]:
    """A branch or a loop also reads values of the graph around it."""
    yield from node.inputs
    for attribute in node.attributes:
        for inner in attribute.graph.nodes:
            yield from _names_read(inner)


def _keep(named: Any, names: Container[str]) -> None:
    for position in reversed(range(len(named))):
        if named[position].name not in names:
            del named[position]


def _model_type() -> Any:
    kinds, file = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorProto()
    file.name = "onnx_outline.proto"
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message).field
        for name, (number, kind) in fields.items():
            label = kinds.LABEL_REPEATED if name.endswith("s") else kinds.LABEL_OPTIONAL
            added = declared.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["Model"]


_Model = _model_type()
