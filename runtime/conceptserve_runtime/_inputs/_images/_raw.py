"""Pixels that the caller has already decoded."""

from PIL import Image

from conceptserve_runtime._common import InvalidInputError
from ._depth import from_samples
from ._ranges import Samples, Scale
from ._refusals import refusal
from ._request import check_size

_TYPES = ("uint8", "uint16", "int16", "float32")


def from_array(array: Samples, scale: Scale, max_pixels: int) -> Image.Image:
    """Scaled as the samples of a file would be."""
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise _invalid(
            f"have the shape {list(array.shape)}. Give [height, width], or [height, width, "
            "channels] with 1, 3 (RGB) or 4 (RGBA) channels"
        )
    if array.dtype.name not in _TYPES:
        raise _invalid(f"are {array.dtype.name}. Give {', '.join(_TYPES)}")
    try:
        check_size(array.shape[1], array.shape[0], max_pixels)
        return from_samples(array, scale)
    except InvalidInputError as error:
        raise refusal(error.message, error.reason, "pixels") from None


def _invalid(problem: str) -> InvalidInputError:
    return refusal(f"The pixels {problem}.", "PIXELS_INVALID", "pixels")
