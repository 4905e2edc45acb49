"""Reads the Open Inference Protocol's tensors into the plain values that the service takes."""

import json
from collections.abc import Iterable
from types import NoneType
from typing import Any

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1 import open_inference_pb2 as oip
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_runtime._decision import Mode
from conceptserve_runtime._inputs import RawPixels, Recording
from conceptserve_server._service import MOST_SIGNAL_PARTS, PredictRequest, ReviewOptions
from .._answers import read_pixels_message

_WITH_A_ROW = ({"image"}, {"text"}, {"signal"}, {"graph"})
_SUBJECTS = ({"state"}, {"features"}, *_WITH_A_ROW, *(each | {"features"} for each in _WITH_A_ROW))
# JSON is parsed on the event loop.
_LONGEST_JSON = 1 << 20


def read_request(request: oip.InferRequest) -> tuple[PredictRequest, bytes | None]:
    """Returns what is asked, and the state if there is one, which makes it an Intervene."""
    raw = request.raw_input_contents
    if raw and len(raw) != len(request.inputs):
        raise invalid_tensor("`raw_input_contents` needs one entry for each input")
    names = [tensor.name for tensor in request.inputs]
    if {*names} - {"corrections"} not in _SUBJECTS or len({*names}) < len(names):
        raise invalid_tensor(
            "The inputs are `state`, or one of `image`, `text`, `signal` and `graph`, or "
            "`features` alone or with one of those; and `corrections` or not. "
            f"They cannot be {quoted(names)}"
        )
    given = {t.name: (t, raw[at] if raw else None) for at, t in enumerate(request.inputs)}
    options = ReviewOptions(case_id=request.parameters["case_id"].string_param)
    asked, state = PredictRequest(request.model_name, request.model_version, options), None
    for tensor, content in given.values():
        match tensor.name:
            case "state":
                state = _one_string(tensor, content)
            case "corrections":
                options.corrections = _json_object(tensor, content).items()
            case "features":
                asked.features = _json_object(tensor, content).items()
            case "text":
                asked.text = _text(tensor, content)
            case "signal":
                asked.signal = _recording(tensor, content, request.parameters)
            case "graph":
                asked.graph = _one_string(tensor, content)
            case _ if tensor.datatype == "UINT8":
                asked.image = _pixels(tensor, content)
            case _:
                asked.image = _one_string(tensor, content)
    mode = request.parameters["mode"].string_param
    if (name := mode.upper().replace("-", "_")) not in ("", "UNSPECIFIED", *Mode.__members__):
        message = f"The mode is guarded, as-trained or corrections-only, not {quoted(mode)}."
        raise InvalidInputError(message, reason="UNKNOWN_MODE", field="parameters")
    options.mode = Mode.__members__.get(name)
    return asked, state


def pack_strings(items: Iterable[bytes]) -> bytes:
    """Makes a BYTES tensor's raw form: each item after its length."""
    return b"".join(len(item).to_bytes(4, "little") + item for item in items)


def invalid_tensor(cause: str, field: str = "inputs") -> InvalidInputError:
    """Makes the error for a tensor that cannot be used."""
    return InvalidInputError(f"{cause}.", reason="INVALID_TENSOR", field=field)


def _one_string(tensor: oip.InferTensor, raw: bytes | None) -> bytes:
    if tensor.datatype == "BYTES":
        if raw is None and len(tensor.contents.bytes_contents) == 1:
            return tensor.contents.bytes_contents[0]
        if raw is not None and int.from_bytes(raw[:4], "little") == len(raw) - 4:
            return raw[4:]
    raise invalid_tensor(f"`{tensor.name}` must be a BYTES tensor with one element")


def _text(tensor: oip.InferTensor, raw: bytes | None) -> str:
    try:
        return _one_string(tensor, raw).decode()
    except UnicodeDecodeError:
        raise invalid_tensor("`text` must be in UTF-8") from None


def _recording(tensor: oip.InferTensor, raw: bytes | None, parameters: Any) -> Recording:
    if len(tensor.contents.bytes_contents) > 1 or any(size > 1 for size in tensor.shape):
        raise invalid_tensor(
            "`signal` is the bytes of one EDF, CSV or NumPy file. This protocol cannot name the "
            "files of a WFDB record, so send that with Predict or to POST /v1/predict"
        )
    channels, unit = (parameters[name].string_param for name in ("channels", "unit"))
    kind = (stated := parameters["rate"]).WhichOneof("parameter_choice")
    try:
        rate = float(getattr(stated, kind)) if kind else None
    except ValueError:
        raise invalid_tensor("`rate` must be a number", "parameters") from None
    names = map(
        str.strip, channels.replace(";", ",").split(",", MOST_SIGNAL_PARTS) if channels else ()
    )
    return Recording((("", _one_string(tensor, raw)),), rate, tuple(names), unit)


def _json_object(tensor: oip.InferTensor, raw: bytes | None) -> dict[str, Any]:
    text = _one_string(tensor, raw)
    try:
        fields = json.loads(text, parse_int=float) if len(text) <= _LONGEST_JSON else None
        json.dumps(fields, ensure_ascii=False).encode()  # Protobuf takes no lone surrogate.
    except (ValueError, RecursionError):
        fields = None
    scalars = (bool, float, str, NoneType) if tensor.name == "features" else (bool, float, str)
    if isinstance(fields, dict) and all(isinstance(value, scalars) for value in fields.values()):
        return fields
    raise invalid_tensor(
        f"`{tensor.name}` must be a JSON object of numbers, booleans and text, of at most 1 MiB"
    )


def _pixels(tensor: oip.InferTensor, raw: bytes | None) -> RawPixels:
    shape, pixels = list(tensor.shape), pb.Pixels(dtype="uint8")
    try:
        pixels.height, pixels.width, pixels.channels = shape[1:] if shape[:-3] == [1] else shape
        pixels.data = bytes(tensor.contents.uint_contents) if raw is None else raw
    except ValueError:
        raise invalid_tensor("A UINT8 `image` has the shape [height, width, channels]") from None
    return read_pixels_message(pixels)
