"""Builds the requests of both clients."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat

import grpc

from conceptserve._results import ConceptServeError, Prediction, invalid
from conceptserve._transport import MAX_MESSAGE_BYTES
from conceptserve.v1 import concept_service_pb2 as pb
from ._options import text
from ._pixels import Array, write_pixels

Image = str | os.PathLike[str] | bytes | bytearray | memoryview | Array
Value = bool | SupportsFloat | str
Values = Mapping[str, Value]
#: None is a missing value.
Features = Mapping[str, Value | None]
Correctable = (
    pb.PredictRequest | pb.InterveneRequest | pb.CounterfactualRequest | pb.RememberRequest
)


def predict_request(
    image: Image | None, features: Features | None, model: str | None, frame: int | None
) -> pb.PredictRequest:
    """The request for one input. Reads the file, if `image` is a path."""
    if (image is None) == (features is None):
        raise invalid("Give either an image or `features`.", "WRONG_INPUT_KIND")
    request = pb.PredictRequest(model=model)
    if frame is not None:
        try:
            request.frame = frame
        except (TypeError, ValueError):
            raise invalid(
                f"{frame!r:.80} is no frame's number.", "INVALID_ARGUMENT", "frame"
            ) from None
    if isinstance(image, Array):
        write_pixels(request.pixels, image)
    elif image is not None:
        request.image = _image_bytes(image)
    elif features is not None:
        request.features.SetInParent()
        for name, value in features.items():
            request.features[text(name)] = (
                None if value is None else _plain(name, value, "INVALID_FEATURE_VALUE", "features")
            )
    return request


def state_of(previous: Prediction | bytes) -> bytes:
    """The state of an earlier answer."""
    state = getattr(previous, "state", previous)
    if not isinstance(state, bytes | bytearray | memoryview):
        raise invalid(
            f"Give a prediction or the bytes of its `state`, not {type(state).__name__}.",
            "STATE_DAMAGED",
            "state",
        )
    return bytes(state)


def add_corrections(request: Correctable, corrections: Values) -> None:
    """Fills `request` in place."""
    for position, (name, given) in enumerate(corrections.items()):
        value = _plain(name, given, "INVALID_CORRECTION_VALUE", f"corrections[{position}]")
        if isinstance(value, bool):
            request.corrections.add(name=text(name), present=value)
        elif isinstance(value, str):
            request.corrections.add(name=text(name), text=value)
        else:
            request.corrections.add(name=text(name), probability=value)


def _plain(name: str, value: Value, reason: str, field: str) -> bool | float | str:
    """Python's own type for a value, which may be a scalar of NumPy, pandas or torch."""
    try:
        value = value.item() if hasattr(value, "item") else value
        if isinstance(value, str):
            return text(value)
        return value if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise invalid(
            f"{name!r} cannot be {value!r:.80}. Give a boolean, a number or text.", reason, field
        ) from None


def _image_bytes(image: Image) -> bytes:
    if isinstance(image, str | os.PathLike):
        content = _read(Path(image))
    elif isinstance(image, bytes | bytearray | memoryview):
        content = bytes(image)
    else:
        raise invalid(
            f"An image is a path, bytes or a NumPy array, not {type(image).__name__}. "
            "For a table model, use `features=`.",
            "WRONG_INPUT_KIND",
            "image",
        )
    if len(content) > MAX_MESSAGE_BYTES:
        raise ConceptServeError(
            f"The image is larger than the {MAX_MESSAGE_BYTES >> 20} MiB that a request can hold.",
            code=grpc.StatusCode.RESOURCE_EXHAUSTED,
            reason="REQUEST_TOO_LARGE",
            field="image",
        )
    return content


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # `read(n)` reserves n bytes first, so ask for the most only where the size is unknown.
            size = os.fstat(file.fileno()).st_size or MAX_MESSAGE_BYTES
            return file.read(min(size, MAX_MESSAGE_BYTES) + 1)
    except FileNotFoundError:
        raise ConceptServeError(
            f"There is no file {path}.",
            code=grpc.StatusCode.NOT_FOUND,
            reason="FILE_NOT_FOUND",
            field="image",
        ) from None
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}."
        raise invalid(message, "FILE_UNREADABLE", "image") from None
