"""Reads networkx's node-link JSON."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from conceptserve_runtime._common import Floats, InvalidInputError, quoted, read_file
from ._graph import Graph

MAX_NODES, MAX_EDGES, MAX_GRAPH_BYTES = 2000, 10_000, 8 << 20
MAX_FEATURES = 1024
#: A path, a file's bytes, or what `networkx.node_link_data` returns.
GivenGraph = str | os.PathLike[str] | bytes | Mapping[str, Any]

_LARGEST = 1e30
_LONGEST_NAME = 40
_NUMBERS = {int, float, bool}
_FORM = "networkx's node-link JSON: an object with the lists `nodes` and `edges`"


def graph_bytes(given: object) -> bytes:
    """Returns the content of a graph's file, however a caller gave it."""
    if isinstance(given, str | os.PathLike):
        return read_file(Path(given))
    if isinstance(given, bytes):
        return given
    try:  # NumPy's and PyTorch's numbers become Python's.
        return json.dumps(given, default=lambda value: value.tolist()).encode()
    except (AttributeError, TypeError, ValueError):
        raise refusal(
            "must be a path, a file's bytes, or what `networkx.node_link_data` returns, with "
            "only numbers and texts in it.",
            "WRONG_INPUT_KIND",
        ) from None


def read_graph(content: bytes) -> Graph:
    """Reads a graph's file. Raises `InvalidInputError` with what is wrong with it."""
    _require_at_most(len(content), MAX_GRAPH_BYTES, "bytes")
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise refusal(f"is not JSON ({error}). A graph is {_FORM}.") from None
    if not isinstance(fields, dict) or "nodes" not in fields:
        raise refusal(f"has no `nodes`. A graph is {_FORM}.")
    # Until its release 3.6, networkx wrote `links`.
    if len(keys := fields.keys() & {"edges", "links"}) != 1:
        raise refusal(f"has {'both `edges` and `links`' if keys else 'no `edges`'}. It is {_FORM}.")
    nodes, edges = _objects(fields, "nodes", MAX_NODES), _objects(fields, keys.pop(), MAX_EDGES)
    if not nodes:
        raise refusal("has no node.", "EMPTY_GRAPH")

    ids = [node.get("id", at) for at, node in enumerate(nodes)]
    features = _features(nodes, lambda at: f"node {quoted(ids[at])}")
    arcs, arc_features = _arcs(fields, edges, _positions(ids))
    labels = (node.get("label", each) for node, each in zip(nodes, ids, strict=True))
    names = tuple(map(_name, labels))
    return Graph(features, arcs, arc_features, names, _feature_names(fields, features.shape[1]))


def refusal(problem: str, reason: str = "GRAPH_UNREADABLE") -> InvalidInputError:
    """Makes the error for a graph that cannot be used. `problem` completes "The graph ..."."""
    return InvalidInputError(f"The graph {problem}", reason=reason, field="graph")


def _require_at_most(count: int, most: int, things: str) -> None:
    if count > most:
        raise refusal(f"has {count:,} {things}, and at most {most:,} are taken.", "GRAPH_TOO_LARGE")


def _objects(fields: dict[str, Any], key: str, most: int) -> list[dict[str, Any]]:
    listed = fields[key]
    if not isinstance(listed, list):
        raise refusal(f"has {quoted(listed)} as its `{key}`, which must be a list.")
    _require_at_most(len(listed), most, key.replace("links", "edges"))
    example = '{"id": 0, "features": [1]}' if key == "nodes" else '{"source": 0, "target": 1}'
    for each in listed:
        if not isinstance(each, dict):
            raise refusal(f"has {quoted(each)} among its `{key}`. Each is an object: {example}.")
    return listed


def _key(node_id: object) -> object:
    """networkx writes a tuple, such as a place in a grid, as a list."""
    return repr(node_id).encode(errors="replace") if isinstance(node_id, list | dict) else node_id


def _positions(ids: list[Any]) -> dict[object, int]:
    positions: dict[object, int] = {}
    for at, each in enumerate(ids):
        if positions.setdefault(_key(each), at) != at:
            raise refusal(f"has two nodes with the id {quoted(each)}.", "DUPLICATE_NODE")
    return positions


def _arcs(
    fields: dict[str, Any], edges: list[dict[str, Any]], positions: dict[object, int]
) -> tuple[np.ndarray, Floats]:
    def named(at: int) -> str:
        return f"edge from {quoted(edges[at].get('source'))} to {quoted(edges[at].get('target'))}"

    def position(at: int, end: str) -> int:
        if end not in edges[at]:
            raise refusal(f"has no `{end}` in its edge number {at + 1}.")
        if (found := positions.get(_key(edges[at][end]))) is None:
            problem = f"has an {named(at)}, and no node with the id {quoted(edges[at][end])}."
            raise refusal(problem, "UNKNOWN_NODE")
        return found

    pairs = [(position(at, "source"), position(at, "target")) for at in range(len(edges))]
    ends, features = np.array(pairs, np.int64).reshape(-1, 2), _features(edges, named)
    is_directed = _flag(fields, "directed")
    ends = ends if is_directed else np.sort(ends, axis=1)
    if not _flag(fields, "multigraph"):  # An edge that is listed twice, or from both ends, is one.
        ends, first, same = np.unique(ends, axis=0, return_index=True, return_inverse=True)
        if (differs := (features != features[first][same]).any(axis=1)).any():
            raise refusal(
                f"has its {named(int(differs.argmax()))} twice, with different features. If both "
                "count, set `multigraph` or `directed` to true.",
                "DUPLICATE_EDGE",
            )
        features = features[first]
    is_two_way = (ends[:, 0] != ends[:, 1]) & (not is_directed)
    return np.vstack([ends, ends[is_two_way, ::-1]]), np.vstack([features, features[is_two_way]])


def _flag(fields: dict[str, Any], key: str) -> bool:
    if (value := fields.get(key, False)) not in (True, False):
        raise refusal(f"has {quoted(value)} as `{key}`, which is true or false, with no quotes.")
    return bool(value)


def _features(items: list[dict[str, Any]], named: Callable[[int], str]) -> Floats:
    rows = [each.get("features", []) for each in items]
    rows = [row if isinstance(row, list) else [row] for row in rows]
    width = len(rows[0]) if rows else 0
    _require_at_most(width, MAX_FEATURES, "features on a node or an edge")
    for at, row in enumerate(rows):
        if len(row) != width:
            raise refusal(
                f"has {width} feature(s) on its {named(0)}, and {len(row)} on its "
                f"{named(at)}. Each needs a list `features` of one length.",
                "WRONG_FEATURE_COUNT",
            )
        for value in row:
            if type(value) not in _NUMBERS or not abs(value) < _LARGEST:
                raise refusal(
                    f"has {quoted(value)} among the features of its {named(at)}. Each is a "
                    "number, with no quotes, and none may be missing.",
                    "INVALID_FEATURE_VALUE",
                )
    return np.array(rows, np.float32).reshape(len(rows), width)


def _feature_names(fields: dict[str, Any], count: int) -> tuple[str, ...]:
    about = fields.get("graph")
    if (names := about.get("feature_names") if isinstance(about, dict) else None) is None:
        return ()
    if not isinstance(names, list) or len(names) != count:
        raise refusal(
            f"has {count} feature(s) on each node, so its `feature_names` must list as many.",
            "WRONG_FEATURE_COUNT",
        )
    return tuple(map(_name, names))


def _name(given: object) -> str:
    """One line, with no half of a surrogate pair, which protobuf would refuse."""
    return " ".join(str(given)[:_LONGEST_NAME].encode(errors="replace").decode().split())
