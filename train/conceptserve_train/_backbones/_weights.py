"""Reads weights from a user's file without running any of its code."""

import pickle
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from conceptserve_runtime._common import InvalidInputError, NotFoundError

# Where trainers put the weights, outermost first.
_CONTAINERS = ("state_dict", "model_state_dict", "model")
_ADVICE = "Python objects are never loaded: save the model's `state_dict()`, or use safetensors."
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


def read_weights(path: Path) -> dict[str, Tensor]:
    """Reads the tensors of a safetensors file, a saved `state_dict`, or a Lightning checkpoint."""
    if not path.is_file():
        raise NotFoundError(f"There is no weights file {path}.", reason="FILE_NOT_FOUND")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        stored = safetensors.torch.load_file(path) if is_safetensors else _unpickle(path)
    except Exception as error:  # pickle's, zip's and safetensors' errors share no base class.
        raise InvalidInputError(
            f"{path} cannot be read as weights: it is damaged, or no checkpoint. {_ADVICE}",
            reason="WEIGHTS_UNREADABLE",
        ) from error

    for key in _CONTAINERS:
        if isinstance(stored, Mapping) and isinstance(stored.get(key), Mapping):
            stored = stored[key]
    items = stored.items() if isinstance(stored, Mapping) else ()
    tensors = {_unwrapped(str(k)): v for k, v in items if isinstance(v, Tensor)}
    if not tensors:
        raise InvalidInputError(
            f"{path} holds no named tensors. {_ADVICE}", reason="WEIGHTS_UNREADABLE"
        )
    return tensors


def _unpickle(path: Path) -> object:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:  # A trainer's callbacks and settings lie beside the weights.
        return _load_inert(path)


def _unwrapped(name: str) -> str:
    """Strips what DataParallel and `torch.compile` put in every name."""
    return name.replace("_orig_mod.", "").removeprefix("module.")


def load_weights(module: torch.nn.Module, tensors: Mapping[str, Tensor], source: str) -> None:
    """Fills every tensor of `module`, or names the first that is missing or misshapen."""
    filled = module.state_dict()
    for name, own in filled.items():
        if not name.endswith("num_batches_tracked") or name in tensors:
            filled[name] = require_tensor(tensors, name, own.shape, source)
    module.load_state_dict(filled)


def require_tensor(
    tensors: Mapping[str, Tensor], name: str, shape: Sequence[int], source: str
) -> Tensor:
    """Returns the tensor of that name, or raises unless it has that shape."""
    if name not in tensors:
        raise InvalidInputError(f"{source} has no tensor {name!r}.", reason="TENSOR_MISSING")
    if list(tensors[name].shape) != list(shape):
        raise InvalidInputError(
            f"In {source}, {name!r} has the shape {list(tensors[name].shape)}, "
            f"and the model needs {list(shape)}.",
            reason="TENSOR_MISSHAPEN",
        )
    return tensors[name]


class _Placeholder(dict[Any, Any]):
    """Stands for any pickled object. It keeps items, since a `state_dict` is an object too."""

    name = ""
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any, **_: Any) -> "_Placeholder":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    __init__ = __call__ = __setstate__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _Unpickler(pickle.Unpickler):
    """Imports and calls nothing that the file names, not even PyTorch's own functions."""

    def find_class(self, module: str, name: str) -> type:
        """Returns a placeholder that only records its arguments."""
        return type("Placeholder", (_Placeholder,), {"name": f"{module}.{name}"})

    def persistent_load(self, storage: Any) -> Any:
        """Leaves a tensor's storage as its description."""
        return storage


def _load_inert(path: Path) -> dict[Any, Any]:
    """Takes the tensors out of a checkpoint that also holds Python objects, building none."""
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as file:
            stored = _Unpickler(file).load()

        def restore(item: Any) -> Tensor | None:
            name = item.name if isinstance(item, _Placeholder) else ""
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
                if key in _CONTAINERS and isinstance(item, dict)
                else restore(item)
                for key, item in items.items()
            }

        return tensors_of(stored)
