"""Runs a backbone over a whole split, and caches what a frozen one gives."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from conceptserve_runtime._common import cache_folder, replace_file, track
from conceptserve_train._backbones import WithRowBackbone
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


def embed(backbone: nn.Module, samples: Samples, device: torch.device = _CPU) -> Tensor:
    """The backbone's output for every sample, on the CPU."""
    return beside_rows(backbone, samples, lambda main: _embed(main, samples, device))


def embed_cached(backbone: nn.Module, samples: Samples, device: torch.device = _CPU) -> Tensor:
    """`embed`, remembered for these weights, and these inputs as they are prepared."""
    if samples.inputs_key is None:
        return embed(backbone, samples, device)

    def remembered(main: nn.Module) -> Tensor:
        key = repr((samples.inputs_key, weights_digest(main)))
        return cached(key, lambda: _embed(main, samples, device))

    return beside_rows(backbone, samples, remembered)


@torch.no_grad()
def beside_rows(
    backbone: nn.Module, samples: Samples, run: Callable[[nn.Module], Tensor]
) -> Tensor:
    """Lets `run` find the features of the inputs, and adds those of any rows beside them."""
    if not isinstance(backbone, WithRowBackbone):
        return run(backbone)
    h: Tensor = backbone.join.eval()(run(backbone.main), samples.rows)
    return h


@torch.no_grad()
@full_precision()
def _embed(backbone: nn.Module, samples: Samples, device: torch.device) -> Tensor:
    backbone.eval().to(device)
    batches = track(samples.batches(_BATCH), "Backbone features", -(-len(samples) // _BATCH))
    embeddings = torch.cat([backbone(batch.to(device)).cpu() for batch in batches])
    backbone.cpu()
    return embeddings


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
