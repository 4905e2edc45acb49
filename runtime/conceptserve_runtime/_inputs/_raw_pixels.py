"""A picture that the caller has already decoded, as it comes over the wire."""

import numpy as np

from conceptserve_runtime._common import InvalidInputError, quoted

_DTYPES = {"uint8": "u1", "uint16": "<u2", "int16": "<i2", "float32": "<f4"}


def pixel_array(height: int, width: int, channels: int, dtype: str, data: bytes) -> np.ndarray:
    """A view of `data`, once it is known to be what the other fields say."""
    if dtype not in _DTYPES:
        raise _invalid(f"`dtype` is one of {', '.join(_DTYPES)}, not {quoted(dtype)}")
    if height < 1 or width < 1 or channels not in (1, 3, 4):
        raise _invalid(
            f"their shape is {height} by {width} by {channels}, and it must be height by width "
            "by 1, 3 or 4 channels"
        )
    expected = height * width * channels * np.dtype(dtype).itemsize
    if len(data) != expected:
        raise _invalid(f"their shape and type need {expected} bytes, and `data` has {len(data)}")
    return np.frombuffer(data, _DTYPES[dtype]).reshape(height, width, channels)


def _invalid(cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"The pixels cannot be used: {cause}.", reason="PIXELS_INVALID", field="pixels"
    )
