"""Display shutters (PS3.3 C.7.6.11 and C.7.6.15), which hide what lies outside the exposed field.

Rows and columns count from 1. Like a viewer, this ignores a shape that is not fully stated.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from pydicom.dataset import Dataset

from .._ranges import Samples
from ._header import holder, numbers

_EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")


@dataclass(frozen=True, slots=True)
class Shutter:
    """The shapes that hide part of one frame."""

    #: [H, W], true where any of them hides the picture.
    hidden: Samples
    _item: Dataset

    def cover(self, image: Image.Image) -> None:
        """Paints the hidden part. Its value is one for the display, so it is never inverted."""
        level = round((numbers(self._item, "ShutterPresentationValue") or [0])[0] / 257)
        colour = Image.new("L", (1, 1), level)
        lab = numbers(self._item, "ShutterPresentationColorCIELabValue")
        if image.mode == "RGB" and len(lab) == 3:
            bands = [Image.new("L", (1, 1), round(value / 257)) for value in lab]
            colour = Image.merge("LAB", bands)
        image.paste(colour.convert(image.mode).resize(image.size), Image.fromarray(self.hidden))


def find_shutter(dataset: Dataset, frame: int, aspect: float) -> Shutter | None:
    """Reads a frame's shutter, if any. `aspect` is a pixel's height over its width."""
    item = holder(dataset, frame, "FrameDisplayShutterSequence")
    if not (shapes := item.get("ShutterShape")):
        return None
    size = (int(dataset.Rows), int(dataset.Columns))
    insides: dict[str, Callable[[], Samples | None]] = {
        "RECTANGULAR": lambda: _rectangle(item, size),
        "CIRCULAR": lambda: _circle(item, size, aspect),
        "POLYGONAL": lambda: _polygon(item, size),
        "BITMAP": lambda: _bitmap(item, size, dataset, frame),
    }
    visible = np.ones(size, dtype=np.bool_)
    for shape, find_inside in insides.items():
        # Some devices write zeros for "none", which would hide everything.
        if shape in shapes and (inside := find_inside()) is not None and inside.any():
            visible &= inside
    return Shutter(~visible, item)


def _grid(size: tuple[int, int]) -> tuple[Samples, Samples]:
    return np.arange(1, size[0] + 1)[:, None], np.arange(1, size[1] + 1)[None]


def _rectangle(item: Dataset, size: tuple[int, int]) -> Samples | None:
    edges = [value for edge in _EDGES for value in numbers(item, f"Shutter{edge}Edge")]
    if len(edges) != 4:
        return None
    (left, right, upper, lower), (rows, columns) = edges, _grid(size)
    return ((rows >= upper) & (rows <= lower)) & ((columns >= left) & (columns <= right))


def _circle(item: Dataset, size: tuple[int, int], aspect: float) -> Samples | None:
    """Draws a circle that is round on the display. Its radius counts pixels along a row."""
    centre, radius = (numbers(item, f"{name}OfCircularShutter") for name in ("Center", "Radius"))
    if len(centre) != 2 or len(radius) != 1 or radius[0] <= 0:
        return None
    rows, columns = _grid(size)
    return (columns - centre[1]) ** 2 <= radius[0] ** 2 - ((rows - centre[0]) * aspect) ** 2


def _polygon(item: Dataset, size: tuple[int, int]) -> Samples | None:
    values = numbers(item, "VerticesOfThePolygonalShutter")
    if len(values) < 6 or len(values) % 2:
        return None
    corners = [(column - 1, row - 1) for row, column in zip(values[::2], values[1::2], strict=True)]
    inside = Image.new("L", size[::-1])
    ImageDraw.Draw(inside).polygon(corners, fill=1)
    return np.asarray(inside, dtype=np.bool_)


def _bitmap(item: Dataset, size: tuple[int, int], dataset: Dataset, frame: int) -> Samples | None:
    with suppress(AttributeError, IndexError, KeyError, TypeError, ValueError):
        bits = dataset.overlay_array(item.ShutterOverlayGroup)
        if bits.shape[-2:] == size:
            inside: Samples = (bits[frame] if bits.ndim == 3 else bits) == 0
            return inside
    return None
