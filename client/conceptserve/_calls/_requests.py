"""Writes Python values into request messages. The server judges what the values mean."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, SupportsFloat, TypedDict

from conceptserve._results import Prediction, invalid
from conceptserve.v1 import concept_service_pb2 as pb
from ._files import (
    Array,
    Graph,
    Image,
    Signal,
    file_bytes,
    graph_bytes,
    require_sendable,
    signal_files,
    wfdb_header,
)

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
_OF_SIGNALS = ("rate", "channels", "unit")


class Input(NamedTuple):
    """One input, as `predict` is given it."""

    image: Image | None = None
    frame: int | None = None
    features: Features | None = None
    text: str | None = None
    signal: Signal | None = None
    graph: Graph | None = None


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
    rate: float | None
    channels: str | Iterable[str] | None
    unit: str | None


def _write_pixels(pixels: pb.Pixels, array: Array) -> None:
    """Copies an array into `pixels`. The server judges the type and the number of channels."""
    if len(array.shape) not in (2, 3):
        raise invalid(
            f"A picture is [height, width] or [height, width, channels], not {list(array.shape)}.",
            "PIXELS_INVALID",
            "pixels",
        )
    require_sendable(math.prod(array.shape) * array.dtype.itemsize, "pixels")
    pixels.height, pixels.width, pixels.channels = (*array.shape, 1)[:3]
    pixels.dtype = array.dtype.name
    pixels.data = array.astype(array.dtype.newbyteorder("<")).tobytes()


def predict_request(given: Input, model: str | None, options: Options) -> pb.PredictRequest:
    """Builds the request for one input, with its options. Reads the files that it names."""
    image, frame, features, text, signal, graph = given
    count = (image is not None) + (text is not None) + (signal is not None) + (graph is not None)
    if count > 1 or (not count and features is None):
        message = (
            "Give one of an image, `text`, `signal` and `graph`; or `features`, with it or not."
        )
        raise invalid(message, "WRONG_INPUT_KIND")
    request = pb.PredictRequest(model=model)
    if frame is not None:
        try:
            request.frame = frame
        except (TypeError, ValueError):
            raise invalid(
                f"{frame!r:.80} is no frame's number.", "INVALID_ARGUMENT", "frame"
            ) from None
    is_described = bool(options) and any(options.get(name) is not None for name in _OF_SIGNALS)
    # Any other file goes as an image, which a model of signals or graphs takes too.
    if image is not None and (is_described or wfdb_header(image)):
        image, signal = None, image
    if signal is not None:
        _write_signal(request.signal, signal, options)
    elif is_described:
        raise invalid("`rate`, `channels` and `unit` describe a signal.", "WRONG_INPUT_KIND")
    elif isinstance(image, Array):
        _write_pixels(request.pixels, image)
    elif image is not None:
        request.image = file_bytes(image, "image")
    elif text is not None:
        _write_text(request, text)
    elif graph is not None:
        request.graph = graph_bytes(graph)
    if features is not None:
        row = request.row if count else request.features
        row.SetInParent()
        for name, value in features.items():
            row[valid_text(name)] = (
                None if value is None else _plain(name, value, "INVALID_FEATURE_VALUE", "features")
            )
    if options:
        write_options(request, options)
    return request


def _write_text(request: pb.PredictRequest, text: str) -> None:
    if not isinstance(text, str):
        raise invalid(f"A text is a str, not {type(text).__name__}.", "WRONG_INPUT_KIND", "text")
    require_sendable(len(text), "text")
    try:
        request.text = text
    except ValueError:
        message = "The text holds half of a surrogate pair. Decode it again, in its own encoding."
        raise invalid(message, "INVALID_TEXT", "text") from None


def _write_signal(message: pb.Signal, signal: Signal, options: Options) -> None:
    message.SetInParent()
    for name, content in signal_files(signal).items():
        message.files.add(name=valid_text(name), content=content)
    if (channels := options.get("channels")) is not None:
        names = channels.replace(";", ",").split(",") if isinstance(channels, str) else channels
        message.channels.extend(valid_text(name).strip() for name in names)
    message.unit = valid_text(options.get("unit") or "")
    if (rate := options.get("rate")) is not None:
        try:
            message.rate = float(rate)
        except (TypeError, ValueError):
            problem = f"The rate is a number of samples a second, not {rate!r:.80}."
            raise invalid(problem, "INVALID_ARGUMENT", "signal") from None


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
    if isinstance(request, pb.InterveneRequest) and (unused := options.keys() & _OF_SIGNALS):
        raise TypeError(f"a state holds no signal, so give {min(unused)!r} to `predict`")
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
