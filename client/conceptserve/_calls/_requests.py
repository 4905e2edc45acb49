"""Writes Python values into request messages. The server judges what the values mean."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, SupportsFloat, TypedDict, runtime_checkable

import grpc

from conceptserve._results import ConceptServeError, Prediction, invalid
from conceptserve._transport import MAX_MESSAGE_BYTES
from conceptserve.v1 import concept_service_pb2 as pb


@runtime_checkable
class Array(Protocol):
    """What the client uses of a NumPy array, so that it need not import NumPy."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""

    @property
    def dtype(self) -> Any:
        """The type of the samples."""

    def astype(self, dtype: Any, /) -> Any:
        """Returns the array in another type."""


Image = str | os.PathLike[str] | bytes | bytearray | memoryview | Array
Value = bool | SupportsFloat | str
Values = Mapping[str, Value]
#: None is a missing value.
Features = Mapping[str, Value | None]
Correctable = (
    pb.PredictRequest
    | pb.InterveneRequest
    | pb.CounterfactualRequest
    | pb.RememberRequest
    | pb.ConfirmCaseRequest
)


def _write_pixels(pixels: pb.Pixels, array: Array) -> None:
    """Copies an array into `pixels`. The server judges the type and the number of channels."""
    if len(array.shape) not in (2, 3):
        raise invalid(
            f"A picture is [height, width] or [height, width, channels], not {list(array.shape)}.",
            "PIXELS_INVALID",
            "pixels",
        )
    _require_sendable(math.prod(array.shape) * array.dtype.itemsize, "pixels")
    pixels.height, pixels.width, pixels.channels = (*array.shape, 1)[:3]
    pixels.dtype = array.dtype.name
    pixels.data = array.astype(array.dtype.newbyteorder("<")).tobytes()


def predict_request(
    image: Image | None, features: Features | None, model: str | None, frame: int | None
) -> pb.PredictRequest:
    """Builds the request for one input. Reads the file, if `image` is a path."""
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
        _write_pixels(request.pixels, image)
    elif image is not None:
        request.image = _image_bytes(image)
    elif features is not None:
        request.features.SetInParent()
        for name, value in features.items():
            request.features[valid_text(name)] = (
                None if value is None else _plain(name, value, "INVALID_FEATURE_VALUE", "features")
            )
    return request


def state_of(previous: Prediction | bytes) -> bytes:
    """Returns the state of an earlier answer."""
    state = getattr(previous, "state", previous)
    if not isinstance(state, bytes | bytearray | memoryview):
        raise invalid(
            f"Give a prediction or the bytes of its `state`, not {type(state).__name__}.",
            "STATE_DAMAGED",
            "state",
        )
    return bytes(state)


def add_corrections(request: Correctable, corrections: Values) -> None:
    """Adds corrections to `request`, each in the `oneof` field for its Python type."""
    for position, (name, given) in enumerate(corrections.items()):
        value = _plain(name, given, "INVALID_CORRECTION_VALUE", f"corrections[{position}]")
        if isinstance(value, bool):
            request.corrections.add(name=valid_text(name), present=value)
        elif isinstance(value, str):
            request.corrections.add(name=valid_text(name), text=value)
        else:
            request.corrections.add(name=valid_text(name), probability=value)


def _plain(name: str, value: Value, reason: str, field: str) -> bool | float | str:
    """Converts a value, which may be a scalar of NumPy, pandas or torch, to Python's own type."""
    try:
        value = value.item() if hasattr(value, "item") else value
        if isinstance(value, str):
            return valid_text(value)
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
    _require_sendable(len(content), "image")
    return content


def _require_sendable(size: int, field: str) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise ConceptServeError(
            f"The image is larger than the {MAX_MESSAGE_BYTES >> 20} MiB that a request can hold.",
            code=grpc.StatusCode.RESOURCE_EXHAUSTED,
            reason="REQUEST_TOO_LARGE",
            field=field,
        )


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # `read(n)` reserves n bytes first, so ask for the most only where the size is unknown.
            size = os.fstat(file.fileno()).st_size or MAX_MESSAGE_BYTES
            _require_sendable(size, "image")
            return file.read(size + 1)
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


class Options(TypedDict, total=False):
    """The keywords of every `predict` and `intervene`, which `Client.predict` describes."""

    mode: str | None
    suggest: bool | str | None
    costs: Mapping[str, float] | None
    cost_weight: float | None
    explain: bool | str | Iterable[str] | None
    recall: bool
    version: str | int | None
    case_id: str | None
    heat_maps: bool


def _names(enum: Any) -> dict[int, str]:
    return {n: key.partition("_")[2].lower().replace("_", "-") for key, n in enum.items() if n}


MODES = _names(pb.Mode)
POLICIES = _names(pb.Policy)


def write_options(request: pb.PredictRequest | pb.InterveneRequest, options: Options) -> None:
    """Checks the keywords, and writes them into `request`."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    request.mode = mode_number(options.get("mode"))
    if (case_id := options.get("case_id")) is not None:
        request.case_id = valid_text(case_id)
    if (version := options.get("version")) is not None:
        if isinstance(request, pb.InterveneRequest):
            raise TypeError("a state goes to the version that made it, so leave out 'version'")
        request.version = valid_text(version)
    if options.get("heat_maps"):
        if isinstance(request, pb.InterveneRequest):
            raise TypeError("a state holds no picture, so ask `predict` for 'heat_maps'")
        request.heat_maps = True
    suggest, costs = options.get("suggest"), options.get("costs")
    if suggest or costs:
        asked = request.advice.suggest
        asked.SetInParent()
        if isinstance(suggest, str):
            asked.policy = enum_number(POLICIES, suggest, "policy")
        try:
            asked.costs.update({name: float(cost) for name, cost in (costs or {}).items()})
            if (weight := options.get("cost_weight")) is not None:
                asked.cost_weight = weight
        except (TypeError, ValueError):
            raise invalid("Costs are numbers, by group name.", "INVALID_COST") from None
    if explain := options.get("explain"):
        names = [] if explain is True else [explain] if isinstance(explain, str) else explain
        request.advice.explain.SetInParent()
        request.advice.explain.classes.extend(map(valid_text, names))
    if options.get("recall"):
        request.advice.recall = True


def mode_number(name: str | None) -> Any:
    """Returns the proto's enum value for a mode's name."""
    return enum_number(MODES, name, "mode") if name else pb.MODE_UNSPECIFIED


def valid_text(name: object) -> str:
    """Returns `name` as text that protobuf takes: a file name may hold lone surrogates."""
    return str(name).encode(errors="replace").decode()


def enum_number(names: Mapping[int, str], given: str, what: str) -> Any:
    """Returns the number of an enum's value, or raises an error that lists the names."""
    for number, name in names.items():
        if name == str(given).lower().replace("_", "-"):
            return number
    message = f"The {what} is one of {', '.join(names.values())}, not {given!r:.80}."
    raise invalid(message, f"UNKNOWN_{what.upper()}", what)
