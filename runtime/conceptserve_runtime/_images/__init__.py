"""Decodes and resizes pictures, the same way for training, evaluation and serving."""

from typing import Any

import numpy as np

from conceptserve_runtime._arrays import Pixels
from conceptserve_runtime._images._formats import is_everyday, recognise
from conceptserve_runtime._images._isolation import decode_apart
from conceptserve_runtime._images._pipeline import decode, finish
from conceptserve_runtime._images._raw import from_array
from conceptserve_runtime._images._request import MAX_PIXELS, Request
from conceptserve_runtime._preprocessing import Preprocessing

__all__ = ["MAX_PIXELS", "read_image", "read_pixels"]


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
    return finish(from_array(array, max_pixels), preprocessing)
