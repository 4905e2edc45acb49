"""Decodes and resizes pictures, the same way for training, evaluation and serving."""

from typing import Any

import numpy as np
from PIL import Image

from conceptserve_runtime._arrays import Pixels
from conceptserve_runtime._images._colour import flatten
from conceptserve_runtime._images._decode import MAX_PIXELS, decode
from conceptserve_runtime._images._resize import fit, least_useful_side
from conceptserve_runtime._manifest import Preprocessing

__all__ = ["MAX_PIXELS", "read_image", "read_pixels"]


def read_image(
    content: bytes,
    preprocessing: Preprocessing,
    *,
    frame: int | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Pixels:
    """The uint8 [height, width, 3] array that the encoder sees."""
    upright = decode(content, max_pixels=max_pixels, least_side=least_useful_side(preprocessing))
    return fit(flatten(upright), preprocessing)


def read_pixels(
    array: np.ndarray[Any, Any], preprocessing: Preprocessing, *, max_pixels: int = MAX_PIXELS
) -> Pixels:
    """The same for a decoded picture: [height, width], or with 1, 3 or 4 channels last."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    return fit(flatten(Image.fromarray(array)), preprocessing)
