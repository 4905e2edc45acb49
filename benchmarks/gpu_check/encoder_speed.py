"""Images a second through the encoder, from the host's memory and back, beside PyTorch."""

import copy
import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch

from benchmarks.gpu_check.stages import describe
from conceptserve_runtime._decision._engine import Engine
from conceptserve_train._runs._run import Network

_BATCHES = (1, 8, 32)
_WARM_UP_CALLS, _SECONDS = 3, 1.5
Encode = Callable[[np.ndarray], object]


def compare_speeds(
    engines: Mapping[str, Engine], network: Network | None, images: np.ndarray, device: str
) -> None:
    """Prints a table. A baseline that cannot run here says why, and fails nothing."""
    print(f"\n| images a second, in batches of | {' | '.join(map(str, _BATCHES))} |")
    print("|---" * (1 + len(_BATCHES)) + "|")
    for name, engine in engines.items():
        print(f"| conceptserve, {name} | {_rates(engine.graphs.encode, images)} |", flush=True)
    for name, encode in _in_pytorch(network, device).items() if network else ():
        try:
            cells = _rates(encode, images)
        except Exception as error:  # torch.compile needs a compiler, and on a GPU Triton.
            cells = f"not run: {describe(error)}"
        print(f"| {name} | {cells} |", flush=True)


def _rates(encode: Encode, images: np.ndarray) -> str:
    return " | ".join(f"{_rate(encode, images[:size]):.0f}" for size in _BATCHES)


def _rate(encode: Encode, batch: np.ndarray) -> float:
    for _ in range(_WARM_UP_CALLS):
        encode(batch)
    done, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < _SECONDS:
        encode(batch)
        done += len(batch)
    return done / elapsed


def _in_pytorch(network: Network, device: str) -> dict[str, Encode]:
    network = copy.deepcopy(network).to(device, memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True

    @torch.inference_mode()
    def encode(module: Callable, is_half: bool, images: np.ndarray) -> object:
        with torch.autocast(device, torch.float16, enabled=is_half):
            return [output.cpu() for output in module(torch.from_numpy(images).to(device))]

    # Each batch size and precision is a compilation of its own, so only the faster one is compiled.
    on_gpu = device == "cuda"
    baselines = {"eager PyTorch, fp32": partial(encode, network, False)}
    if on_gpu:
        baselines["eager PyTorch, fp16"] = partial(encode, network, True)
    compiled = partial(encode, torch.compile(network, dynamic=False), on_gpu)
    return baselines | {f"torch.compile, {'fp16' if on_gpu else 'fp32'}": compiled}
