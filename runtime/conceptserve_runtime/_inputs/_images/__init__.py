"""Decodes and resizes pictures, the same way for training, evaluation and serving."""

from typing import Any

import numpy as np

from conceptserve_runtime._bundle import Preprocessing, SampleRange
from conceptserve_runtime._common import Pixels
from ._formats import is_everyday, may_be_deep, recognise
from ._isolation import decode_apart, measure_apart
from ._pipeline import decode, finish
from ._ranges import Gauge, Scale, fit_ranges
from ._raw import from_array
from ._request import MAX_PIXELS, Request

__all__ = [
    "MAX_PIXELS",
    "fit_ranges",
    "measure_image",
    "measure_pixels",
    "read_image",
    "read_pixels",
]


def read_image(
    content: bytes,
    preprocessing: Preprocessing | None,
    *,
    frame: int | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Pixels:
    """The uint8 [height, width, 3] array that the encoder sees; with no preprocessing, all of it.

    `frame`, counted from 0, is needed for a file with several frames or pages.
    """
    content = bytes(content)
    kind = recognise(content)
    request = Request(kind, preprocessing, frame, max_pixels)
    return (decode if is_everyday(kind, content) else decode_apart)(content, request)


def read_pixels(
    array: np.ndarray[Any, Any], preprocessing: Preprocessing, *, max_pixels: int = MAX_PIXELS
) -> Pixels:
    """The same for a decoded picture: [height, width], or with 1, 3 or 4 channels last."""
    return finish(from_array(array, Scale(preprocessing), max_pixels), preprocessing)


def measure_image(content: bytes, *, frame: int | None = None) -> SampleRange | None:
    """A picture's range, stray pixels aside, for `fit_ranges`. None with 8 bits or a window."""
    if not may_be_deep(content):
        return None
    return measure_apart(content, Request(recognise(content), None, frame, MAX_PIXELS))


def measure_pixels(array: np.ndarray[Any, Any]) -> SampleRange | None:
    """The same for a decoded picture."""
    from_array(array, gauge := Gauge(), MAX_PIXELS)
    return gauge.found
