"""Reads weights from a user's file without running any of its code."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from conceptserve_runtime._errors import InvalidInputError, NotFoundError


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, a saved `state_dict`, or a Lightning checkpoint."""
    if not path.is_file():
        raise NotFoundError(f"There is no weights file {path}.", reason="FILE_NOT_FOUND")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # pickle's, zip's and safetensors' errors share no base class.
        raise InvalidInputError(
            f"{path} cannot be read as weights: it is damaged, or it holds Python objects, which "
            "are never loaded. Save the model's `state_dict()` alone, or use safetensors.",
            reason="WEIGHTS_UNREADABLE",
        ) from error

    for key in ("state_dict", "model"):
        if isinstance(stored, Mapping) and isinstance(stored.get(key), Mapping):
            stored = stored[key]
    items = stored.items() if isinstance(stored, Mapping) else ()
    # DataParallel puts "module." before every name.
    tensors = {str(k).removeprefix("module."): v for k, v in items if isinstance(v, Tensor)}
    if not tensors:
        raise InvalidInputError(f"{path} holds no named tensors.", reason="WEIGHTS_UNREADABLE")
    return tensors


def load_weights(module: torch.nn.Module, tensors: Mapping[str, Tensor], source: str) -> None:
    """Fills every tensor of `module`, or names the first that is missing or misshapen."""
    wanted = module.state_dict()
    for name, tensor in wanted.items():
        if name not in tensors:
            if not name.endswith("num_batches_tracked"):
                raise InvalidInputError(
                    f"{source} has no tensor {name!r}.", reason="TENSOR_MISSING"
                )
        elif tensors[name].shape != tensor.shape:
            raise InvalidInputError(
                f"In {source}, {name!r} has the shape {list(tensors[name].shape)}, "
                f"and the model needs {list(tensor.shape)}.",
                reason="TENSOR_MISSHAPEN",
            )
    module.load_state_dict({name: tensors.get(name, own) for name, own in wanted.items()})
