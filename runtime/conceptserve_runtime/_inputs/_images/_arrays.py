"""Pictures that the caller has already decoded."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from conceptserve_runtime._common import InvalidInputError, quoted
from ._depth import from_samples
from ._formats import check_size
from ._ranges import Samples, Scale
from ._refusals import refusal

_DTYPES = {"uint8": "u1", "uint16": "<u2", "int16": "<i2", "float32": "<f4"}


def from_array(array: Samples, scale: Scale, max_pixels: int) -> Image.Image:
    """Checks an array of pixels, and scales it as a file's samples would be."""
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise _invalid(
            f"have the shape {list(array.shape)}. Give [height, width], or [height, width, "
            "channels] with 1, 3 (RGB) or 4 (RGBA) channels"
        )
    if array.dtype.name not in _DTYPES:
        raise _invalid(f"are {array.dtype.name}. Give {', '.join(_DTYPES)}")
    try:
        check_size(array.shape[1], array.shape[0], max_pixels)
        return from_samples(array, scale)
    except InvalidInputError as error:
        raise refusal(error.message, error.reason, "pixels") from None


def _invalid(problem: str) -> InvalidInputError:
    return refusal(f"The pixels {problem}.", "PIXELS_INVALID", "pixels")


class RawPixels(NamedTuple):
    """A decoded picture as it comes over the wire: little-endian samples, row by row."""

    height: int
    width: int
    channels: int
    dtype: str
    data: bytes

    def array(self) -> Samples:
        """Returns a view of `data`, once it is known to be what the other fields say."""
        height, width, channels, dtype, data = self
        if dtype not in _DTYPES:
            cause = f"`dtype` is one of {', '.join(_DTYPES)}, not {quoted(dtype)}"
        elif height < 1 or width < 1 or channels not in (1, 3, 4):
            cause = (
                f"their shape is {height} by {width} by {channels}, and it must be height by width "
                "by 1, 3 or 4 channels"
            )
        elif len(data) != (size := height * width * channels * np.dtype(dtype).itemsize):
            cause = f"their shape and type need {size} bytes, and `data` has {len(data)}"
        else:
            return np.frombuffer(data, _DTYPES[dtype]).reshape(height, width, channels)
        raise _invalid(f"cannot be used: {cause}")
