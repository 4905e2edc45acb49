"""Checks the GPU path against the CPU's answers, then loads a server on the GPU: `make gpu-check`.

python -m benchmarks.gpu_check [--bundle BUNDLE]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from conceptserve_cli._demo_server import child_server
from conceptserve_runtime import ConceptError
from conceptserve_runtime._cuda_driver import Gpu
from conceptserve_runtime._engine import Engine
from conceptserve_runtime._sessions import GpuOptions

# Whole, padded, and in parts.
BATCHES = (1, 3, 8, 13, 32, 45)


def check_answers(bundle: Path, files: list[bytes], device: str) -> None:
    reference, engine = Engine(bundle, "cpu"), Engine(bundle, device)
    images = np.stack([engine.prepare(file).array for file in files])
    expected = reference.graphs.encode(images)["concept_probs"]
    allowed = engine.manifest.selftest_tolerance
    print(
        "| batch | largest difference from the CPU | first run, ms | later, ms |\n|---|---|---|---|"
    )
    for size in BATCHES:
        rows, times = np.arange(size) % len(images), []
        for _ in range(3):
            started = time.perf_counter()
            probs = engine.graphs.encode(images[rows])["concept_probs"]
            times.append(1000 * (time.perf_counter() - started))
        worst = np.abs(probs - expected[rows]).max()
        print(f"| {size} | {worst:.2g} | {times[0]:.1f} | {min(times[1:]):.1f} |", flush=True)
        if not worst <= allowed:
            sys.exit(f"Failed: a concept's probability may differ by at most {allowed}.")


def check_memory_limit(bundle: Path) -> None:
    try:
        Engine(bundle, "cuda", gpu=GpuOptions(memory_limit_mb=1))
    except ConceptError as error:
        print(f"A limit of 1 MB is refused, as it should be: {error.message:.100}", flush=True)
    else:
        sys.exit("Failed: the model loaded within a memory limit of 1 MB.")


def load_server(bundle: Path, files: list[bytes], device: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for number, file in enumerate(files):
        (folder / f"{number}.jpg").write_bytes(file)
    with child_server(bundle, device) as address:
        command = [sys.executable, "-m", "conceptserve_cli", "bench", folder, "--address", address]
        command += ["--concurrency", "1,16,64", "--intervene", "0", "--duration", "4"]
        if subprocess.run([*command, "--warmup", "1"]).returncode:
            sys.exit("Failed: the load test did not pass.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks answers and speed on an NVIDIA GPU.")
    parser.add_argument(
        "--bundle", type=Path, help="of images; default: a ResNet-18, fp32 and fp16"
    )
    parser.add_argument("--rehearse", action="store_true", help="try this script on the CPU")
    options = parser.parse_args()
    device = "cpu" if options.rehearse else "cuda"
    if device == "cuda":
        Gpu(0)

    from benchmarks.serving import model

    files = model.photographs()
    with tempfile.TemporaryDirectory() as scratch:
        bundles = (
            [options.bundle] if options.bundle else [Path(scratch, p) for p in ("fp32", "fp16")]
        )
        for bundle in bundles:
            print(f"\n{bundle.name} on {device}\n", flush=True)
            if not options.bundle:
                model.export_bundle(model.random_network(), bundle.name, bundle)
            check_answers(bundle, files, device)
            if device == "cuda":
                check_memory_limit(bundle)
            load_server(bundle, files, device, Path(scratch, "images"))
    print("Rehearsed on the CPU; no GPU was checked." if options.rehearse else "Passed on the GPU.")


if __name__ == "__main__":
    try:
        main()
    except ConceptError as error:
        sys.exit(f"Failed: {error.message}")
