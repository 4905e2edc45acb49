"""Reads weights from a user's file without running any of its code."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from conceptserve_runtime._common import InvalidInputError, NotFoundError
from ._inert_pickle import load_inert

# Where trainers put the weights, outermost first.
_CONTAINERS = ("state_dict", "model_state_dict", "model")
_ADVICE = "Python objects are never loaded: save the model's `state_dict()`, or use safetensors."


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, a saved `state_dict`, or a Lightning checkpoint."""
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
        return load_inert(path, _CONTAINERS)


def _unwrapped(name: str) -> str:
    """Without what DataParallel and `torch.compile` put in every name."""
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
    """The tensor of that name, if it has that shape."""
    if name not in tensors:
        raise InvalidInputError(f"{source} has no tensor {name!r}.", reason="TENSOR_MISSING")
    if list(tensors[name].shape) != list(shape):
        raise InvalidInputError(
            f"In {source}, {name!r} has the shape {list(tensors[name].shape)}, "
            f"and the model needs {list(shape)}.",
            reason="TENSOR_MISSHAPEN",
        )
    return tensors[name]
