"""Takes the tensors out of a checkpoint that also holds Python objects, and builds none of those.

Every class or function that the pickle names becomes a stand-in that only records its arguments.
That goes for PyTorch's own too, so nothing that the file chooses is ever imported or called.
"""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_DTYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class _StandIn(dict[Any, Any]):
    """Takes whatever a pickle does to an object. It keeps items, as a `state_dict` is one too."""

    name = ""
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any, **_: Any) -> "_StandIn":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    __init__ = __call__ = __setstate__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("StandIn", (_StandIn,), {"name": f"{module}.{name}"})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def load_inert(path: Path, containers: tuple[str, ...]) -> dict[Any, Any]:
    """The tensors at the top of what `torch.save` wrote, and those under the keys `containers`."""
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as file:
            stored = _Unpickler(file).load()

        def restore(item: Any) -> Tensor | None:
            name = item.name if isinstance(item, _StandIn) else ""
            if name == "torch._utils._rebuild_parameter":
                return restore(item.arguments[0])
            if name != "torch._utils._rebuild_tensor_v2":
                return None
            (_, kind, key, *_), offset, shape, strides, *_ = item.arguments
            content, dtype = bytearray(archive.read(f"{root}/data/{key}")), _DTYPES[kind.name]
            flat = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0)
            return flat.as_strided(shape, strides, offset)

        def tensors_of(items: dict[Any, Any]) -> dict[Any, Any]:
            return {
                key: tensors_of(item)
                if key in containers and isinstance(item, dict)
                else restore(item)
                for key, item in items.items()
            }

        return tensors_of(stored)
