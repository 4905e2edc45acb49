"""Starts each server on loopback and on the caller's core, and reads its cost from the kernel."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

PEERS = Path(__file__).resolve().parents[1] / "peers"
ENVIRONMENTS = PEERS.parents[1] / ".venv-peers"
_START_SECONDS = 120

Launch = tuple[list[object], dict[str, str]]


class UnavailableError(Exception):
    """Says why a server does not run here."""


@dataclass(frozen=True)
class Server:
    port: int
    #: Its first process, which leads a session that holds all the others.
    session: int

    def processes(self) -> list[int]:
        found = []
        for pid in map(int, filter(str.isdigit, (each.name for each in Path("/proc").iterdir()))):
            with suppress(ProcessLookupError):
                found += [pid] * (os.getsid(pid) == self.session)
        return found

    def cpu_seconds(self) -> float:
        # Each process's CPU clock counts nanoseconds; /proc/PID/stat only hundredths of a second.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.processes())

    def resident_mb(self) -> float:
        pages = (int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self.processes())
        return sum(pages) * os.sysconf("SC_PAGE_SIZE") / 1e6


def conceptserve(bundle: Path, folder: Path, ports: list[int]) -> Launch:
    flags = ["--port", ports[0], "--metrics-port", ports[1], "--device", "cpu"]
    return [sys.executable, "-m", "conceptserve_cli", "serve", bundle, *flags], {}


def empty(bundle: Path, folder: Path, ports: list[int]) -> Launch:
    return [sys.executable, PEERS / "empty_grpc.py", ports[0]], {}


def triton(bundle: Path, folder: Path, ports: list[int]) -> Launch:
    """The bundled server itself: pytriton's `Triton.bind` is several times slower."""
    environment = _environment("triton")
    (site,) = environment.glob("lib/python3.*/site-packages")
    home = site / "pytriton/tritonserver"
    shutil.copytree(home / "backends", folder / "backends")
    stubs = home / "python_backend_stubs" / site.parent.name.removeprefix("python")
    shutil.copy(stubs / "triton_python_backend_stub", folder / "backends/python")
    for name in ("predict", "predict_batched", "intervene", "intervene_batched"):
        (version := folder / "models" / name / "1").mkdir(parents=True)
        shutil.copy(PEERS / "triton_model.py", version / "model.py")
        shutil.copy(PEERS / "graphs.py", version)
        kind = "UINT8" if name.startswith("predict") else "FP32"
        ragged = "allow_ragged_batch: true" * (name == "predict_batched")
        (version.parent / "config.pbtxt").write_text(
            'backend: "python" max_batch_size: 16 instance_group { kind: KIND_CPU }\n'
            f'input {{ name: "in" data_type: TYPE_{kind} dims: -1 {ragged} }}\n'
            'output { name: "out" data_type: TYPE_FP32 dims: -1 }\n'
            + "dynamic_batching {}"
            * name.endswith("batched")
        )
    flags = {
        "model-repository": folder / "models",
        "backend-directory": folder / "backends",
        "disable-auto-complete-config": None,
        "allow-http": "false",
        "grpc-address": "127.0.0.1",
        "grpc-port": ports[0],
        "metrics-address": "127.0.0.1",
        "metrics-port": ports[1],
        "exit-timeout-secs": 1,
    }
    options = [f"--{key}" if value is None else f"--{key}={value}" for key, value in flags.items()]
    return [home / "bin/tritonserver", *options], {
        "PATH": f"{environment / 'bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(site / "nvidia_pytriton.libs"),
    }


def mosec(bundle: Path, folder: Path, ports: list[int]) -> Launch:
    flags = ["--address", "127.0.0.1", "--port", ports[0], "--path", folder / "sockets"]
    flags += ["--timeout", 30_000, "--log-level", "warning"]
    return [_environment("mosec") / "bin/python", PEERS / "mosec_server.py", *flags], {}


def mlserver(bundle: Path, folder: Path, ports: list[int]) -> Launch:
    settings = dict(zip(("grpc_port", "http_port", "metrics_port"), ports, strict=True))
    settings |= {"host": "127.0.0.1", "debug": False, "parallel_workers": 0}
    (folder / "settings.json").write_text(json.dumps(settings))
    for name in ("predict", "intervene"):
        (folder / name).mkdir()
        model = {"name": name, "implementation": "mlserver_runtime.Runtime"}
        (folder / name / "model-settings.json").write_text(json.dumps(model))
    return [_environment("mlserver") / "bin/mlserver", "start", folder], {}


OF_PEERS = {"Triton": triton, "mosec": mosec, "MLServer": mlserver}


@contextmanager
def running(launch: Callable[[Path, Path, list[int]], Launch], bundle: Path) -> Iterator[Server]:
    """Yields once its port is open."""
    with tempfile.TemporaryDirectory() as scratch, (Path(scratch) / "log").open("w+") as log:
        ports = _free_ports()
        command, variables = launch(bundle, Path(scratch), ports)
        variables = {"BENCH_BUNDLE": str(bundle.resolve()), "PYTHONPATH": str(PEERS)} | variables
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CONCEPTSERVE_")}
        process = subprocess.Popen(
            [str(bundle.resolve() if part is bundle else part) for part in command],
            env=inherited | variables,
            cwd=scratch,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_open(ports[0]):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    lines = log.read().splitlines()
                    errors = [line for line in lines if "error" in line.lower()][:3] or lines[-3:]
                    raise UnavailableError(f"It did not start: {' '.join(errors)[:900]}")
                time.sleep(0.1)
            yield Server(ports[0], process.pid)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _environment(peer: str) -> Path:
    if not (ENVIRONMENTS / peer / ".installed").exists():
        raise UnavailableError(f"It is not installed: see `make .venv-peers/{peer}/.installed`.")
    return ENVIRONMENTS / peer


def _free_ports() -> list[int]:
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        return [holder.getsockname()[1] for holder in holders]


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
