"""`conceptserve bench`."""

import math
from pathlib import Path

from typer import Argument, BadParameter, Exit

from conceptserve_cli import _common
from conceptserve_cli._common import Credentials, Encoding, Model, optional, switch


@_common.with_credentials
def bench_command(
    files: list[Path] | None = Argument(
        None,
        metavar="FILE_OR_FOLDER...",
        help="Files as `predict` takes them. Default: made-up inputs.",
    ),
    address: str = optional("HOST:PORT", "The server to load.", default="localhost:50051"),
    model: Model = None,
    concurrency: str | None = optional(
        "N,...", "Callers that each wait for their reply. Default: 1,4,16."
    ),
    rate: str | None = optional("R,...", "Requests a second, sent on time whatever comes back."),
    intervene: float = optional("SHARE", "The share that is Intervene, from 0 to 1.", default=0.5),
    corrections: int = optional("N", "Groups corrected in each Intervene.", default=3, min=0),
    mode: str | None = optional("guarded|as-trained|corrections-only", "Default: the server's."),
    duration: float = optional("S", "Seconds measured a step.", default=10),
    warmup: float = optional("S", "Seconds before each step.", default=2),
    timeout: float = optional("S", "Each request's deadline.", default=10),
    processes: int | None = optional(
        "N", "That send. Default: half of the cores, at most 8.", min=1
    ),
    max_p99: float | None = optional("MS", "Fail if an RPC's p99 is higher."),
    min_throughput: float | None = optional("R", "Fail if no step gets this many a second."),
    max_errors: float = optional("SHARE", "Fail if a larger share of a step fails.", default=0),
    plot: Path | None = optional("PNG", "Draw latency against load."),
    as_json: bool = switch("--json", "Print one JSON object."),
    *,
    credentials: Credentials,
    encoding: Encoding = None,
) -> None:
    """Load a server, and report throughput, latency and errors. Exits with 1 past a threshold."""
    if concurrency is not None and rate is not None:
        raise BadParameter("Give --concurrency or --rate, not both.")
    _require("--intervene", intervene, 0, 1)
    _require("--max-errors", max_errors, 0, 1)
    _require("--duration", duration, 0.01, 86_400)
    _require("--warmup", warmup, 0, 86_400)
    _require("--timeout", timeout, 0.001, 3600)
    _require("--max-p99", max_p99 or 0, 0, math.inf)
    _require("--min-throughput", min_throughput or 0, 0, math.inf)
    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir()):
        raise BadParameter("--plot is a .png, .svg or .pdf file in a folder that exists.")

    from . import _report as report
    from ._load import LoadStep, Target, run_steps
    from ._requests import prepare_requests

    if rate is not None:
        steps = [LoadStep(warmup, duration, rate=r) for r in _numbers("--rate", rate, float, 0.01)]
    else:
        counts = _numbers("--concurrency", "1,4,16" if concurrency is None else concurrency, int, 1)
        steps = [LoadStep(warmup, duration, callers=int(count)) for count in counts]
    target = Target(address, timeout, credentials())
    name, requests = prepare_requests(target, model, files or [], mode, corrections, encoding)
    measured = run_steps(target, requests, intervene, steps, processes)
    results = [report.summarise(step, measurements) for step, measurements in measured]
    failures = report.failures(results, max_p99, min_throughput, max_errors)
    report.print_results(name, results, failures, as_json)
    if plot:
        report.draw(name, results, plot)
    if failures:
        raise Exit(_common.FAILED)


def _require(flag: str, value: float, least: float, most: float) -> float:
    if not least <= value <= most:
        raise BadParameter(f"{flag} is from {least:g} to {most:g}, not {value:g}.")
    return value


def _numbers(flag: str, text: str, kind: type[float], least: float) -> list[float]:
    try:
        return [_require(flag, kind(part), least, 100_000) for part in text.split(",")]
    except ValueError:
        raise BadParameter(f"{flag} takes numbers such as 1,4,16, not {text!r}.") from None
