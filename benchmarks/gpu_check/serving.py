"""Stage 4: the CUDA provider gives the CPU's answers, keeps its memory limit, and serves."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.gpu_check.encoder_speed import compare_speeds
from benchmarks.gpu_check.stages import Failed, NotRun, Setting
from benchmarks.serving import model
from conceptserve_runtime import ConceptError
from conceptserve_runtime._decision._engine import Engine
from conceptserve_runtime._onnx._gpu import GpuOptions, Tuning
from conceptserve_runtime._onnx._selftest import output_error
from conceptserve_runtime._onnx._sessions import require_cuda
from conceptserve_train._runs._run import Network

# Whole, padded, and in parts.
_BATCHES = (1, 3, 8, 13, 32, 45)
_ROOMY_LIMIT_MB = 4096


def check(setting: Setting) -> None:
    if not setting.rehearsal:
        try:
            require_cuda(GpuOptions())
        except ConceptError as error:
            raise NotRun(f"{error.message} It needs the `gpu` extra.") from error
    bundles, network = _models(setting)
    files = model.photographs()

    engines = {}
    print("| encoder | largest difference from the CPU | allowed |\n|---|---|---|")
    for bundle in bundles:
        reference = Engine(bundle, "cpu")
        images = np.stack([reference.prepare(file).array for file in files])
        expected = reference.graphs.encode(images)
        for name, engine in _ways_to_run(bundle, setting).items():
            _check_answers(name, engine, images, expected)
            engines[name] = engine
    compare_speeds(engines, network, images, setting.device)
    if not setting.rehearsal:
        _check_memory_limit(bundles[-1])
    _load_server(bundles[-1], files, setting)


def _models(setting: Setting) -> tuple[list[Path], Network | None]:
    """The bundles to check, and their PyTorch baseline. A user's bundle has none."""
    if setting.bundle:
        return [setting.bundle], None
    network, bundles = model.random_network(), []
    for precision in ("fp32", "fp16"):
        model.export_bundle(network, precision, setting.scratch / precision)
        bundles.append(setting.scratch / precision)
    return bundles, network


def _ways_to_run(bundle: Path, setting: Setting) -> dict[str, Engine]:
    """Plainly, and with each tuning that is not dropped."""
    plain = Engine(bundle, setting.device)
    engines = {plain.manifest.precision: plain}
    for tuning in Tuning:
        name = f"{plain.manifest.precision} with {tuning}"
        engine = Engine(bundle, setting.device, gpu=GpuOptions(tunings=frozenset([tuning])))
        if engine.graphs.tuning:
            engines[name] = engine
        else:
            print(f"| {name} | {' '.join(engine.placement.notes)} | |")
    return engines


def _check_answers(
    name: str, engine: Engine, images: np.ndarray, expected: dict[str, np.ndarray]
) -> None:
    errors = []
    for size in _BATCHES:
        # Other pictures each time: a replayed graph must not answer for the ones before.
        rows = np.arange(size, 2 * size) % len(images)
        outputs = engine.graphs.encode(images[rows])
        errors += [output_error(outputs[key], values[rows]) for key, values in expected.items()]
    worst, allowed = np.max(errors), engine.manifest.selftest_tolerance
    print(f"| {name} | {worst:.2g} | {allowed:g} |", flush=True)
    if not worst <= allowed:
        raise Failed(f"{name} differs from the CPU by {worst:.2g}, and {allowed:g} is allowed.")


def _check_memory_limit(bundle: Path) -> None:
    Engine(bundle, "cuda", gpu=GpuOptions(memory_limit_mb=_ROOMY_LIMIT_MB))
    try:
        Engine(bundle, "cuda", gpu=GpuOptions(memory_limit_mb=1))
    except ConceptError:
        print(f"\nThe model loads within {_ROOMY_LIMIT_MB} MB, and is refused within 1 MB.")
    else:
        raise Failed("the model loaded within a memory limit of 1 MB.")


def _load_server(bundle: Path, files: list[bytes], setting: Setting) -> None:
    from conceptserve_cli._demo._server import child_server

    (folder := setting.scratch / "photographs").mkdir()
    for number, file in enumerate(files):
        (folder / f"{number}.jpg").write_bytes(file)
    print(flush=True)
    with child_server(bundle, setting.device) as address:
        command = [sys.executable, "-m", "conceptserve_cli", "bench", folder, "--address", address]
        command += ["--concurrency", "1,16,64", "--intervene", "0", "--duration", "4"]
        if subprocess.run([*command, "--warmup", "1"]).returncode:
            raise Failed("the load test did not pass.")
