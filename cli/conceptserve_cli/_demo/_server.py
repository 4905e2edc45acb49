"""Runs `conceptserve serve` as a child process, for as long as the demo or a review needs it."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_READY = re.compile(r"Serving gRPC on (\S+)\n")
_START_SECONDS = 120
_STOP_SECONDS = 10


@contextmanager
def child_server(bundle: Path, device: str = "cpu") -> Iterator[str]:
    """Starts a server on a free loopback port, yields its address, and always stops it."""
    from conceptserve_server._process import ENV_PREFIX

    # -P keeps the current folder's files from shadowing modules.
    command = [sys.executable, "-P", "-m", "conceptserve_cli", "serve", str(bundle)]
    command += ["--host", "127.0.0.1", "--port", "0", "--metrics-port", "0", "--device", device]
    # Settings meant for the user's own server do not apply to this one.
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith(ENV_PREFIX)}
    with ExitStack() as stack:
        # By default SIGTERM ends this process at once, which would leave the child running.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, previous)
        log = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "server.log"
        with log.open("wb") as output:
            server = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
            stack.callback(_stop, server)
        yield _wait_for_address(server, log)


def _wait_for_address(server: subprocess.Popen[bytes], log: Path) -> str:
    from conceptserve_runtime._common import PreconditionError

    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        if ready := _READY.search(log.read_text(errors="replace")):
            return ready[1]
        time.sleep(0.05)
    last_lines = log.read_text(errors="replace").splitlines()[-1:] or ["It gave no reason."]
    raise PreconditionError(
        f"The server did not start. {last_lines[0].removeprefix('Error: ')}",
        reason="DEMO_SERVER_FAILED",
    )


def _stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        pass
    finally:  # Also on a second Ctrl-C. Does nothing to a process that has ended.
        server.kill()
        server.wait()
