"""Decodes and resizes pictures, the same way for training, evaluation and serving."""

from conceptserve_runtime._arrays import Pixels
from conceptserve_runtime._images._colour import flatten
from conceptserve_runtime._images._decode import MAX_PIXELS, decode
from conceptserve_runtime._images._resize import fit, least_useful_side
from conceptserve_runtime._manifest import Preprocessing


def read_image(
    content: bytes, preprocessing: Preprocessing, *, max_pixels: int = MAX_PIXELS
) -> Pixels:
    """The uint8 [height, width, 3] array that the encoder sees."""
    upright = decode(content, max_pixels=max_pixels, least_side=least_useful_side(preprocessing))
    return fit(flatten(upright), preprocessing)
