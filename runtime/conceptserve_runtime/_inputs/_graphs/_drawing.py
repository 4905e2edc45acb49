"""Lays a graph out, and draws it."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from conceptserve_runtime._common import Flags, Floats, Pixels
from ._graph import Graph

_INK, _EDGE, _FILL, _MARKED = (20, 30, 60), (130, 140, 160), (255, 255, 255), (255, 170, 40)
# Pillow's lines have jagged edges, so it draws larger and then shrinks.
_FINER = 2
# In edges' lengths.
_RADIUS, _MARGIN = 0.27, 0.6
_LEAST_SPAN, _LEAST_ASPECT = 5, 0.6
_LEAST_LETTER, _LETTERS_SHOWN = 7, 8
# Each round of the layout weighs every pair of nodes.
_PAIRS, _MOST_ROUNDS, _LEAST_ROUNDS = 30_000_000, 300, 8
_PIVOTS = 50


class Drawing(NamedTuple):
    """A picture, each node's place in it as shares of its width and height, and their radius."""

    pixels: Pixels
    places: Floats  # [n, 2]
    #: As a share of the width.
    radius: float


def draw_graph(graph: Graph, side: int = 800, marked: Flags | None = None) -> Drawing:
    """Draws a graph at a width of `side` pixels, with the `marked` nodes filled in."""
    points = _layout(graph)
    spans = np.ptp(points, axis=0) + 2 * _MARGIN
    width = max(*spans, _LEAST_SPAN)
    extent, unit = np.array([width, max(spans[1], _LEAST_ASPECT * width)]), _FINER * side / width
    places = (points - points.min(axis=0) + _MARGIN + (extent - spans) / 2) / extent
    image = Image.new("RGB", (_FINER * side, _FINER * round(side * extent[1] / width)), "white")
    draw, centres = ImageDraw.Draw(image), places * image.size
    radius = max(_RADIUS * unit, 2 * _FINER)
    line = max(round(radius / 9), _FINER)

    is_directed = graph.is_directed()
    for source, target in np.unique(graph.arcs, axis=0):
        start, end = centres[source], centres[target]
        if source == target:
            draw.circle(tuple(start - 0.9 * radius), 0.7 * radius, None, _EDGE, line)
        elif is_directed or source < target:
            draw.line([*start, *end], _EDGE, line)
            if is_directed:
                draw.polygon(_arrowhead(start, end, radius), _EDGE)
    for at, centre in enumerate(map(tuple, centres)):
        fill = _MARKED if marked is not None and marked[at] else _FILL
        draw.circle(centre, radius, fill, _INK, line)
        name = graph.names[at][:_LETTERS_SHOWN] if graph.names else ""
        size = int(radius * min(1.1, 2.8 / max(len(name), 1)))
        if name and size >= _FINER * _LEAST_LETTER:
            draw.text(centre, name, _INK, ImageFont.load_default(size), "mm")
    pixels = np.asarray(image.reduce(_FINER))
    return Drawing(pixels, places.astype(np.float32), float(radius / image.width))


def _arrowhead(start: np.ndarray, end: np.ndarray, radius: float) -> list[float]:
    along = radius * (end - start) / max(np.hypot(*(end - start)), 1e-9)
    tip, across = end - along, 0.35 * along[::-1] * (1, -1)
    return [*tip, *(tip - 0.8 * along + across), *(tip - 0.8 * along - across)]


def _layout(graph: Graph) -> np.ndarray:
    """Returns [n, 2] points that lie about as far apart as their nodes do, widest across.

    By stress majorisation (Gansner et al., 2004), from pivot MDS (Brandes and Pich, 2006).
    """
    from scipy.sparse.csgraph import shortest_path

    count, random = len(graph), np.random.default_rng(0)
    if count < 3:
        return np.array([[0.0, 0], [1, 0]])[:count]
    hops = shortest_path(graph.adjacency(), unweighted=True).astype(np.float32)
    # Parts that nothing joins lie side by side.
    hops[np.isinf(hops)] = max(hops[np.isfinite(hops)].max() / 2 + 1, np.sqrt(count) / 2)
    squares = hops[:, random.permutation(count)[:_PIVOTS]] ** 2
    squares -= squares.mean(axis=0)
    axes = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)[0]
    # Two nodes with the same neighbours would start at one point, and stay there.
    points = hops.max() * axes[:, :2] + 0.1 * random.normal(size=(count, 2))

    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    totals, lengths = weights.sum(axis=1, keepdims=True), weights * hops
    for _ in range(min(max(_PAIRS // count**2, _LEAST_ROUNDS), _MOST_ROUNDS)):
        x, y = (points := points.astype(np.float32)).T
        pushes = lengths / np.hypot(x[:, None] - x, y[:, None] - y).clip(1e-3)
        moved = (weights - pushes) @ points + pushes.sum(axis=1, keepdims=True) * points
        points = 0.2 * points + 0.8 * moved / totals  # A whole step can swing to and fro.
    points -= points.mean(axis=0)
    turned: np.ndarray = points @ np.linalg.svd(points, full_matrices=False)[2].T
    return turned
