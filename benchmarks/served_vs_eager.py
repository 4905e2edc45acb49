"""Images a second on one core: a served int8 bundle against its run in eager PyTorch.

    python -m benchmarks.served_vs_eager RUN BUNDLE IMAGE_FOLDER

Both decode the same files with the same function. The server and PyTorch take turns on one core,
and the load comes from another. PyTorch is timed one image at a time, and in batches.
"""

import argparse
import asyncio
import itertools
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from conceptserve import AsyncClient
from conceptserve_runtime._inputs._images._input import read_image
from conceptserve_train import Run, load_run

EAGER_BATCH_SIZES = (1, 8, 32)
CALLERS = 8


@contextmanager
def server(bundle: Path) -> Iterator[str]:
    """Starts on the caller's cores, and yields its loopback address."""
    flags = ["--port", "0", "--metrics-port", "0", "--device", "cpu"]
    command = [sys.executable, "-m", "conceptserve_cli", "serve", str(bundle), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            for line in process.stderr:
                if found := re.match(r"Serving gRPC on (\S+)", line):
                    yield found[1]
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("The server did not start.")
        finally:
            process.terminate()


async def served_rate(address: str, images: Sequence[bytes], seconds: float) -> float:
    async def caller(client: AsyncClient) -> int:
        count = 0
        while time.perf_counter() < started + seconds:
            await client.predict(next(supply))
            count += 1
        return count

    supply = itertools.cycle(images)
    async with AsyncClient(address) as client:
        await client.predict(images[0])
        started = time.perf_counter()
        counts = await asyncio.gather(*(caller(client) for _ in range(CALLERS)))
        return sum(counts) / (time.perf_counter() - started)


@torch.inference_mode()
def eager_rate(run: Run, images: Sequence[bytes], batch_size: int, seconds: float) -> float:
    network, size = run._network, run._record.preprocessing
    assert size, "This benchmark needs a model of images."
    supply, count, started = itertools.cycle(images), 0, time.perf_counter()
    while time.perf_counter() < started + seconds:
        batch = np.stack([read_image(next(supply), size) for _ in range(batch_size)])
        p, context = network(torch.from_numpy(batch))
        nothing = torch.zeros_like(p)
        network.family.head(p, context, nothing, nothing)["logits"].softmax(dim=1)
        count += batch_size
    return count / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "bundle", "images"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.5)
    arguments = parser.parse_args()

    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores: one to measure, and one for the load.")
    torch.set_num_threads(1)
    run = load_run(arguments.run)
    run._network.to(memory_format=torch.channels_last)
    images = [path.read_bytes() for path in sorted(arguments.images.glob("*.jpg"))[:256]]

    served: list[float] = []
    eager: dict[int, list[float]] = {size: [] for size in EAGER_BATCH_SIZES}
    os.sched_setaffinity(0, cores[:1])
    with server(arguments.bundle) as address:
        for _ in range(1 + arguments.rounds):
            os.sched_setaffinity(0, cores[1:2])
            served.append(asyncio.run(served_rate(address, images, arguments.seconds)))
            os.sched_setaffinity(0, cores[:1])
            for size, rates in eager.items():
                rates.append(eager_rate(run, images, size, arguments.seconds))

    # The first round is the warm-up.
    rows = {f"eager PyTorch, batch {size}": rates[1:] for size, rates in eager.items()}
    for name, rates in {**rows, "served": served[1:]}.items():
        rate, spread = statistics.median(rates), f"{min(rates):.0f} to {max(rates):.0f}"
        ratio = statistics.median(served[1:]) / rate
        print(f"{name:<26}{rate:>7.1f} images/s ({spread}); served is {ratio:.2f} times that")


if __name__ == "__main__":
    main()
