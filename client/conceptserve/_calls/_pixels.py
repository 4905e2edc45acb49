"""Sends a NumPy array as it is, without importing NumPy."""

from typing import Any, Protocol, runtime_checkable

from conceptserve._results import invalid
from conceptserve.v1 import concept_service_pb2 as pb


@runtime_checkable
class Array(Protocol):
    """What the client uses of a NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...

    def astype(self, dtype: Any, /) -> Any: ...


def write_pixels(pixels: pb.Pixels, array: Array) -> None:
    """Fills `pixels` in place. The server judges the type and the number of channels."""
    if len(array.shape) not in (2, 3):
        raise invalid(
            f"A picture is [height, width] or [height, width, channels], not {list(array.shape)}.",
            "PIXELS_INVALID",
            "pixels",
        )
    pixels.height, pixels.width, pixels.channels = (*array.shape, 1)[:3]
    pixels.dtype = array.dtype.name
    pixels.data = array.astype(array.dtype.newbyteorder("<")).tobytes()
