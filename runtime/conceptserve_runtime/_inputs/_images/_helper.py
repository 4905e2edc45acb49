"""A helper process: decodes one file after another, within limits on time and memory."""

import os
import signal
import sys
from contextlib import suppress
from typing import IO, Any

from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._common import InvalidInputError
from ._formats import DecodeRequest
from ._input import decode, measure
from ._isolation import receive, send
from ._refusals import NeedsMemoryError, undecodable

_IDLE_S = 120
# A header can lie about the size, and compressed data can unpack to anything.
_BASE_MEMORY, _MEMORY_A_PIXEL = 2**30, 48


def main() -> None:
    """Answers jobs until its parent closes the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints goes where stderr does: nowhere.
    _limit("RLIMIT_CORE", 0)  # A core dump would hold the patient's file.
    with suppress(EOFError):
        while True:
            _answer_one(replies)


def _answer_one(replies: IO[bytes]) -> None:
    _end_in(_IDLE_S)
    job, content = receive(sys.stdin.buffer)
    _end_in(job["seconds"] + 5)  # Its parent stops it sooner, if that is still there.
    send(replies, {})
    _limit("RLIMIT_DATA", _BASE_MEMORY + 4 * len(content) + _MEMORY_A_PIXEL * job["max_pixels"])
    reply = _outcome(job, content)
    _limit("RLIMIT_DATA", None)
    send(replies, *reply)


def _outcome(job: dict[str, Any], content: bytes) -> tuple[dict[str, Any], bytes]:
    preprocessing = job["preprocessing"] and Preprocessing(**job["preprocessing"])
    try:
        limits = job["max_pixels"], job["max_bytes"]
        request = DecodeRequest(job["kind"], preprocessing, job["frame"], *limits)
        if job["measure"]:
            found = measure(content, request)
            return {"range": found and found.model_dump()}, b""
        pixels = decode(content, request)
    except ImportError as error:
        return {"missing": error.name or "a library"}, b""
    except NeedsMemoryError as error:
        return {"needs": error.size}, b""
    except MemoryError:
        refused = undecodable("it unpacks to far more than its header states")
    except InvalidInputError as error:
        refused = error.with_traceback(None)
    else:
        return {"shape": pixels.shape}, pixels.tobytes()
    return {"message": refused.message, "reason": refused.reason, "field": refused.field}, b""


def _end_in(seconds: float) -> None:
    if sys.platform != "win32":
        signal.alarm(round(seconds))


def _limit(name: str, most: int | None) -> None:
    if sys.platform != "win32":
        import resource

        hard = resource.getrlimit(getattr(resource, name))[1]
        with suppress(ValueError, OSError, OverflowError):  # A stricter limit is in force already.
            resource.setrlimit(getattr(resource, name), (hard if most is None else most, hard))
