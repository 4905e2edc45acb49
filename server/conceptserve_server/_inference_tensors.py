"""Reads the Open Inference Protocol's tensors into one of our own requests."""

import json
from collections.abc import Iterable
from types import NoneType
from typing import Any

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1 import open_inference_pb2 as oip
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_server._messages import correction_messages

_SUBJECTS = ("image", "features", "state")
# JSON is parsed on the event loop.
_LONGEST_JSON = 1 << 20


def read_request(request: oip.InferRequest) -> pb.PredictRequest | pb.InterveneRequest:
    """An image or features make a Predict, and a state an Intervene."""
    raw = request.raw_input_contents
    if raw and len(raw) != len(request.inputs):
        raise invalid_tensor("`raw_input_contents` needs one entry for each input")
    names = [tensor.name for tensor in request.inputs]
    subjects = [name for name in names if name != "corrections"]
    if len(subjects) != 1 or subjects[0] not in _SUBJECTS or len(names) > 2:
        raise invalid_tensor(
            "The inputs are one of `image`, `features` and `state`, with `corrections` or "
            f"without, not {quoted(names)}"
        )
    given = {t.name: (t, raw[at] if raw else None) for at, t in enumerate(request.inputs)}
    tensor, content = given[subjects[0]]
    native: pb.PredictRequest | pb.InterveneRequest
    if tensor.name == "state":
        native = pb.InterveneRequest(state=_one_string(tensor, content))
    else:
        native = pb.PredictRequest(model=request.model_name, version=request.model_version)
        if tensor.name == "features":
            native.features.SetInParent()
            native.features.update(_json_object(tensor, content))
        elif tensor.datatype == "UINT8":
            _write_pixels(native.pixels, tensor, content)
        else:
            native.image = _one_string(tensor, content)
    if "corrections" in given:
        native.corrections.extend(correction_messages(_json_object(*given["corrections"])))
    native.case_id = request.parameters["case_id"].string_param
    if mode := request.parameters["mode"].string_param:
        try:
            native.mode = getattr(pb, "MODE_" + mode.upper().replace("-", "_"))
        except AttributeError:
            message = f"The mode is guarded, as-trained or corrections-only, not {quoted(mode)}."
            raise InvalidInputError(message, reason="UNKNOWN_MODE", field="parameters") from None
    return native


def pack_strings(items: Iterable[bytes]) -> bytes:
    """A BYTES tensor's raw form: each item after its length."""
    return b"".join(len(item).to_bytes(4, "little") + item for item in items)


def invalid_tensor(cause: str, field: str = "inputs") -> InvalidInputError:
    """The error for a tensor that cannot be used."""
    return InvalidInputError(f"{cause}.", reason="INVALID_TENSOR", field=field)


def _one_string(tensor: oip.InferTensor, raw: bytes | None) -> bytes:
    if tensor.datatype == "BYTES":
        if raw is None and len(tensor.contents.bytes_contents) == 1:
            return tensor.contents.bytes_contents[0]
        if raw is not None and int.from_bytes(raw[:4], "little") == len(raw) - 4:
            return raw[4:]
    raise invalid_tensor(f"`{tensor.name}` must be a BYTES tensor with one element")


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


def _write_pixels(pixels: pb.Pixels, tensor: oip.InferTensor, raw: bytes | None) -> None:
    shape = list(tensor.shape)
    try:
        pixels.height, pixels.width, pixels.channels = shape[1:] if shape[:-3] == [1] else shape
        pixels.data = bytes(tensor.contents.uint_contents) if raw is None else raw
    except ValueError:
        raise invalid_tensor("A UINT8 `image` has the shape [height, width, channels]") from None
    pixels.dtype = "uint8"
