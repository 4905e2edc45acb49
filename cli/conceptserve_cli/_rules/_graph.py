"""Shows a causal model's graph, as text and as a picture."""

import io
import math
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path
from statistics import fmean
from typing import Any

from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import InvalidInputError

_LABEL = "label"
_FORMATS = ("png", "svg", "pdf")
# In inches.
_ROW, _GAP, _LETTER = 0.7, 1.1, 0.085
_LONGEST_NAME, _MOST_PIXELS = 60, 8000


def graph_lines(manifest: Manifest) -> list[str]:
    """Lists the edges, causes first. The lines are themselves a file for `--graph`."""
    order = {node: at for at, node in enumerate(n for nodes in _columns(manifest) for n in nodes)}
    edges = sorted(manifest.causes, key=lambda edge: (order[edge[1]], order[edge[0]]))
    lines = [f"# {_title(manifest)}", *(f"{cause} -> {effect}" for cause, effect in edges)]
    nodes = (name for g in manifest.groups for name in ([g.name] if g.exclusive else g.concepts))
    if apart := [name for name in nodes if name not in order]:
        lines.append(f"# With no cause and no effect: {', '.join(apart)}")
    return lines


def graph_picture(manifest: Manifest, path: Path) -> bytes:
    """Draws the graph from left to right, in the format that the path's ending names."""
    from matplotlib.figure import Figure

    if (kind := path.suffix[1:].lower()) not in _FORMATS:
        raise InvalidInputError(f"The picture {path} must end in .png, .svg or .pdf.")
    columns = _columns(manifest)
    widths = [_LETTER * min(max(map(len, nodes)), _LONGEST_NAME) + _GAP for nodes in columns]
    size = max(sum(widths), 6), _ROW * (max(map(len, columns)) + 1.5)
    figure = Figure(figsize=size, dpi=min(120, _MOST_PIXELS / max(size)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, sum(widths)), ylim=(1, 0))
    axes.set_axis_off()
    figure.suptitle(_title(manifest), y=1 - 0.1 / size[1], fontsize=9)

    boxes, column_of = {}, {node: at for at, nodes in enumerate(columns) for node in nodes}
    for at, nodes in enumerate(columns):
        for row, node in enumerate(nodes):
            margin = _ROW / size[1]
            boxes[node] = axes.text(
                sum(widths[:at]) + widths[at] / 2,
                margin + (1 - 1.5 * margin) * (row + 0.5) / len(nodes),
                node if len(node) <= _LONGEST_NAME else f"{node[: _LONGEST_NAME - 3]}...",
                ha="center",
                va="center",
                parse_math=False,
                bbox={"boxstyle": "round", "facecolor": "#ffe3a3" if node == _LABEL else "#e3eefa"},
            )
    is_crowded = sum(effect == _LABEL for _, effect in manifest.causes) > 6
    for cause, effect in manifest.causes:
        # An edge that skips a column bends, so as not to hide behind the nodes on its way.
        bend = _ROW / (sum(widths[column_of[cause] + 1 : column_of[effect]]) or math.inf) / 1.5
        is_low = boxes[cause].get_position()[1] >= 0.5
        style = {
            "arrowstyle": "-|>",
            "connectionstyle": f"arc3,rad={bend if is_low else -bend}",
            "color": "#d9c08a" if is_crowded and effect == _LABEL else "#33475b",
            "shrinkA": 4,
            "shrinkB": 4,
        }
        ends: dict[str, Any] = {"xycoords": boxes[effect], "textcoords": boxes[cause]}
        axes.annotate(
            "", (0, 0.5), (1, 0.5), arrowprops=style, zorder=1 + (effect != _LABEL), **ends
        )
    figure.savefig(picture := io.BytesIO(), format=kind)
    return picture.getvalue()


def _title(manifest: Manifest) -> str:
    if manifest.causes_given:
        return "This graph was given. A correction moves what lies downstream."
    return "This graph was learned. It describes the model, and proves no cause in the world."


def _columns(manifest: Manifest) -> list[list[str]]:
    """The nodes by their depth, with the label alone at the end, and each near its causes."""
    causes = defaultdict(list)
    for cause, effect in manifest.causes:
        causes[effect].append(cause)
    sorter, columns, heights = TopologicalSorter(causes), [], dict[str, float]()
    sorter.prepare()
    while ready := sorter.get_ready():
        sorter.done(*ready)
        nodes = [node for node in ready if node != _LABEL]
        nodes.sort(key=lambda node: fmean([heights[cause] for cause in causes[node]] or [0]))
        heights |= {node: (row + 0.5) / len(nodes) for row, node in enumerate(nodes)}
        columns.append(nodes)
    return [*filter(None, columns), [_LABEL]]
