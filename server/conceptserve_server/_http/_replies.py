"""Writes replies in proto3's JSON, with the fields that have their default too."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from google.protobuf import json_format

_to_json = json.JSONEncoder(separators=(",", ":")).encode
_to_dict = partial(json_format.MessageToDict, always_print_fields_with_no_presence=True)


class JsonWriter:
    """The writer of one RPC's replies.

    A message and an object for each probability can cost a quarter of a Predict. So it learns a
    model's names from one reply, as the Python client does, and then asks for the numbers alone.
    """

    def __init__(self) -> None:
        # By model name, and the latest under no name: its id, and its two lists with gaps.
        self._learned: dict[str, tuple[str, str]] = {}

    def prepare(self, request: Any) -> Callable[[Any], bytes]:
        """Returns what writes the reply to this request, which it may change."""
        if getattr(request, "known_model_id", None) != "":  # No prediction, or a packed one.
            return _write
        request.known_model_id, lists = self._learned.get(getattr(request, "model", ""), ("", ""))
        return partial(self._write_prediction, lists)

    def _write_prediction(self, lists: str, reply: Any) -> bytes:
        prediction = reply.prediction
        if not prediction.HasField("packed"):
            if prediction.classes:
                classes, concepts = _with_gaps(prediction.classes), _with_gaps(prediction.concepts)
                learned = prediction.model_id, f'"classes":{classes},"concepts":{concepts}'
                self._learned[prediction.model] = self._learned[""] = learned
            return _write(reply)
        lists %= (*prediction.packed.classes, *prediction.packed.concepts)
        prediction.ClearField("packed")
        others = _to_dict(reply)
        rest = others.pop("prediction")
        del rest["classes"], rest["concepts"]
        end = "," * bool(others) + _to_json(others)[1:]
        return f'{{"prediction":{_to_json(rest)[:-1]},{lists}}}{end}'.encode()


def _write(reply: Any) -> bytes:
    return _to_json(_to_dict(reply)).encode()


def _with_gaps(entries: Iterable[Any]) -> str:
    """Nine digits give back every float32."""
    names = (_to_json(each.name).replace("%", "%%") for each in entries)
    return "[" + ",".join(f'{{"name":{name},"probability":%.9g}}' for name in names) + "]"
