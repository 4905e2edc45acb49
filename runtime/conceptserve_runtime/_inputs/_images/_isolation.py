"""Decodes in helper processes, so that a native decoder can crash, hang or print in one of those.

Helpers start on demand, at most one a core. They are reused, and leave when idle. Messages are JSON
and raw bytes, and so nothing that can run.
"""

import atexit
import json
import os
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from conceptserve_runtime._bundle import SampleRange
from conceptserve_runtime._common import ConceptError, Pixels, usable_cpus
from ._formats import DecodeRequest
from ._refusals import DecoderKilledError, NeedsMemoryError, refusal, undecodable

#: For one file. It allows for 100 megapixels of JPEG 2000 on a slow core.
TIME_LIMIT_S = 60.0

_PACKAGE = Path(__file__).parents[2]
# The package's own __init__ is bypassed: it would load ONNX Runtime, which a helper has no use for.
_START = (
    "import sys, types; package = sys.modules[sys.argv[1]] = types.ModuleType(sys.argv[1]); "
    "package.__path__ = [sys.argv[2]]; "
    "from conceptserve_runtime._inputs._images._helper import main; main()"
)
# SIGHUP, SIGINT, SIGKILL and SIGTERM. A decoder that a file has crashed ends with another signal.
_FROM_OUTSIDE = (1, 2, 9, 15)
_LENGTHS = struct.Struct("<IQ")


class _Helper:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, _PACKAGE.name, str(_PACKAGE)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C must not end it while a server drains.
        )
        self.took_the_file = self.timed_out = self.was_killed = False

    def ask(self, job: dict[str, Any], content: bytes) -> tuple[dict[str, Any], bytes] | None:
        """Sends a job, and returns the reply; None if the helper ended first."""
        assert self.process.stdin
        assert self.process.stdout
        self.took_the_file, reply = False, None
        deadline = threading.Timer(TIME_LIMIT_S, self._time_out)
        deadline.start()
        try:
            with suppress(OSError, EOFError, ValueError):
                send(self.process.stdin, job, content)
                receive(self.process.stdout)
                self.took_the_file = True
                reply = receive(self.process.stdout)
        finally:
            deadline.cancel()
            if reply is None:
                with suppress(
                    subprocess.TimeoutExpired
                ):  # Its pipes close a moment before it ends.
                    self.was_killed = -self.process.wait(1) in _FROM_OUTSIDE
                self.stop()
        return reply

    def stop(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # Closes the pipes, and waits.
            pass

    def _time_out(self) -> None:
        self.timed_out = True
        self.process.kill()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.idle: list[_Helper] = []
        self.seats = threading.Semaphore(usable_cpus())

    def stop(self) -> None:
        while helper := self._take():
            helper.stop()

    def ask(self, job: dict[str, Any], content: bytes) -> tuple[dict[str, Any], bytes]:
        may_retry = True
        with self.seats:
            while True:
                waiting = self._take()
                helper = waiting or _Helper()
                if reply := helper.ask(job, content):
                    self.idle.append(helper)
                    return reply
                if helper.timed_out:
                    raise undecodable(f"it takes more than the limit of {TIME_LIMIT_S:g} seconds")
                if waiting and not helper.took_the_file:  # It had just left, for being idle.
                    continue
                if not helper.was_killed:
                    if helper.took_the_file:
                        raise undecodable()
                    raise _unavailable("its process does not start")
                if not may_retry:
                    raise DecoderKilledError(
                        "The image's decoder was killed twice, as when the machine runs out of "
                        "memory. The file may be sound, so try again."
                    )
                may_retry = False

    def _take(self) -> _Helper | None:
        try:
            return self.idle.pop()
        except IndexError:
            return None


_pool = _Pool()
atexit.register(_pool.stop)
if hasattr(os, "register_at_fork"):  # A data loader's worker must not share its parent's pipes.
    os.register_at_fork(after_in_child=_pool.reset)


def decode_apart(content: bytes, request: DecodeRequest) -> Pixels:
    """Runs `decode` in a helper process."""
    reply, pixels = _ask(content, request, measure=False)
    return np.frombuffer(pixels, dtype=np.uint8).reshape(reply["shape"])


def measure_apart(content: bytes, request: DecodeRequest) -> SampleRange | None:
    """Runs `measure` in a helper process."""
    found = _ask(content, request, measure=True)[0]["range"]
    return SampleRange(**found) if found else None


def _ask(content: bytes, request: DecodeRequest, *, measure: bool) -> tuple[dict[str, Any], bytes]:
    job = {
        "measure": measure,
        "kind": request.kind,
        "preprocessing": request.preprocessing and request.preprocessing.model_dump(),
        "frame": request.frame,
        "max_pixels": request.max_pixels,
        "max_bytes": request.max_bytes,
        "seconds": TIME_LIMIT_S,
    }
    reply, pixels = _pool.ask(job, content)
    if "missing" in reply:
        raise _unavailable(f"{reply['missing']} cannot be imported")
    if "needs" in reply:
        raise NeedsMemoryError(reply["needs"])
    if "reason" in reply:
        raise refusal(reply["message"], reply["reason"], reply["field"])
    return reply, pixels


def _unavailable(cause: str) -> ConceptError:
    message = f"The decoder for this kind of image does not work: {cause}. Reinstall conceptserve."
    return ConceptError(message, reason="DECODER_UNAVAILABLE")


def send(pipe: IO[bytes], fields: dict[str, Any], payload: bytes = b"") -> None:
    """Writes one message."""
    text = json.dumps(fields).encode()
    pipe.write(_LENGTHS.pack(len(text), len(payload)) + text)
    pipe.write(payload)
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    """Reads one message, or raises EOFError."""
    text_length, payload_length = _LENGTHS.unpack(_read(pipe, _LENGTHS.size))
    return json.loads(_read(pipe, text_length)), _read(pipe, payload_length)


def _read(pipe: IO[bytes], length: int) -> bytes:
    if len(content := pipe.read(length)) < length:
        raise EOFError
    return content
