"""A graph of causes: its nodes are the variables, and last of all the label."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Flags, Indices, InvalidInputError, quoted
from conceptserve_runtime._logic import Names
from ._variables import variables_of

LABEL = "label"
#: The longest chain of edges between concepts. The head takes a step for each.
LONGEST_CHAIN = 20
Edge = tuple[str, str]


def nodes_of(schema: Schema) -> list[str]:
    """Names the nodes."""
    return [*(variable.name for variable in variables_of(schema)), LABEL]


def checked_edges(written: Iterable[tuple[Edge, str]], schema: Schema, source: str) -> list[Edge]:
    """Spells each edge, given with its place in `source`, as nodes. Raises if it is unusable."""
    # A member stands for its exclusive group, and any other group for each of its members.
    meanings = {group.name: list(group.concepts) for group in schema.groups}
    for variable in variables_of(schema):
        for name in (variable.name, *(schema.concepts[c] for c in variable.columns)):
            meanings[name] = [variable.name]
    meanings[LABEL] = [LABEL]
    names, places = Names("concept", meanings), dict[Edge, str]()
    for edge, place in written:
        causes, effects = (meanings[names.require(name, f"{source}, {place}")] for name in edge)
        if LABEL in causes:
            raise _invalid(
                f"{source}, {place}: the label cannot be a cause, since it is never corrected. "
                f"If {quoted(edge[1])} is a sign of the label, write `{edge[1]} -> {LABEL}`."
            )
        places = {(cause, effect): place for cause in causes for effect in effects} | places

    sorter: TopologicalSorter[str] = TopologicalSorter()
    for cause, effect in places:
        sorter.add(effect, cause)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        lines = ", ".join(dict.fromkeys(places[edge] for edge in pairwise(cycle)))
        raise _invalid(
            f"{source} has a cycle: {' -> '.join(cycle)} ({lines}). Remove one of those edges."
        ) from None
    if not any(effect == LABEL for _, effect in places):
        raise _invalid(f"{source} gives the label no cause. Add a line `CAUSE -> {LABEL}`.")
    matrix = matrix_of(list(places), nodes := nodes_of(schema))
    if (longest := depths(matrix[:-1, :-1]).max()) > LONGEST_CHAIN:
        raise _invalid(
            f"{source} has a chain of {longest} edges, and the limit is {LONGEST_CHAIN}."
        )
    return edges_of(matrix, nodes)


def matrix_of(edges: Sequence[Edge], nodes: Sequence[str]) -> Flags:
    """Returns [cause, effect]: whether there is an edge."""
    index, matrix = {node: at for at, node in enumerate(nodes)}, np.zeros((len(nodes),) * 2, bool)
    for cause, effect in edges:
        matrix[index[cause], index[effect]] = True
    return matrix


def edges_of(matrix: Flags, nodes: Sequence[str]) -> list[Edge]:
    """Undoes `matrix_of`."""
    return [(nodes[cause], nodes[effect]) for cause, effect in np.argwhere(matrix).tolist()]


def depths(matrix: Flags) -> Indices:
    """The longest chain that leads to each node of a graph with no cycle."""
    depth, reached = np.zeros(len(matrix), np.int64), np.ones(len(matrix), bool)
    while (reached := reached @ matrix).any():
        depth += reached
    return depth


def downstream(matrix: Flags) -> Flags:
    """Returns [cause, effect]: whether there is a chain."""
    reach = matrix
    while ((longer := reach | (reach.astype(np.float32) @ reach > 0)) != reach).any():
        reach = longer
    return reach


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_GRAPH")
