"""Runs a backbone over a whole split, and caches what a frozen one gives."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._common import cache_folder, replace_file, track
from ._samples import Samples

_log = logging.getLogger(__name__)
# Raise this when decoding, or arithmetic, changes what a backbone gives.
_CACHE_VERSION = 2
_BATCH = 16
_CPU = torch.device("cpu")


@contextmanager
def full_precision() -> Iterator[None]:
    """Computes in true float32, as a bundle does. By default cuDNN convolves in TF32."""
    backends: Any = torch.backends  # Its types lack the settings for single operators.
    gpu = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
    with ExitStack() as stack:
        for operator in (*gpu, backends.mkldnn.matmul, backends.mkldnn.conv):
            stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
            operator.fp32_precision = "ieee"
        yield


@torch.no_grad()
@full_precision()
def embed(backbone: nn.Module, samples: Samples, device: torch.device = _CPU) -> Tensor:
    """The backbone's output for every sample, on the CPU."""
    backbone.eval().to(device)
    batches = track(samples.batches(_BATCH), "Backbone features", -(-len(samples) // _BATCH))
    embeddings = torch.cat([backbone(batch.to(device)).cpu() for batch in batches])
    backbone.cpu()
    return embeddings


def embed_cached(
    backbone: nn.Module, samples: Samples, size: Preprocessing | None, device: torch.device = _CPU
) -> Tensor:
    """`embed`, remembered for these weights, these files and this preprocessing."""
    if samples.inputs_key is None:
        return embed(backbone, samples, device)
    key = repr((samples.inputs_key, size, weights_digest(backbone)))
    return cached(key, lambda: embed(backbone, samples, device))


def cached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    """The features stored under `key`; computed and stored if there are none."""
    name = hashlib.sha256(f"{_CACHE_VERSION}:{key}".encode()).hexdigest()
    path = cache_folder() / "features" / f"{name}.safetensors"
    try:
        return safetensors.torch.load_file(path)["embeddings"]
    except (OSError, safetensors.SafetensorError):
        embeddings = compute()
    try:
        replace_file(path, safetensors.torch.save({"embeddings": embeddings}))
    except OSError as error:
        _log.warning("The features are not cached in %s: %s.", path.parent, error.strerror)
    return embeddings


def weights_digest(module: nn.Module) -> str:
    """Returns a digest of the module's layers and weights."""
    digest = hashlib.sha256(repr(module).encode())
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
