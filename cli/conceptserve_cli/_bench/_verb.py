"""`conceptserve bench`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from conceptserve_cli._common import FAILED, Credentials, Encoding, Model, option, with_credentials


@with_credentials
def bench_command(
    files: Annotated[
        list[Path] | None,
        Argument(
            metavar="FILE_OR_FOLDER...",
            help="Images; for a table model, .csv or .json files of rows. Default: made-up inputs.",
        ),
    ] = None,
    address: Annotated[str, option("HOST:PORT", "The server to load.")] = "localhost:50051",
    model: Model = None,
    concurrency: Annotated[
        str | None, option("N,...", "Callers that each wait for their reply. Default: 1,4,16.")
    ] = None,
    rate: Annotated[
        str | None, option("R,...", "Requests a second, sent on time whatever comes back.")
    ] = None,
    intervene: Annotated[float, option("SHARE", "The share that is Intervene, from 0 to 1.")] = 0.5,
    corrections: Annotated[int, option("N", "Groups corrected in each Intervene.", min=0)] = 3,
    mode: Annotated[
        str | None, option("guarded|as-trained|corrections-only", "Default: the server's.")
    ] = None,
    duration: Annotated[float, option("S", "Seconds measured a step.")] = 10,
    warmup: Annotated[float, option("S", "Seconds before each step.")] = 2,
    timeout: Annotated[float, option("S", "Each request's deadline.")] = 10,
    processes: Annotated[
        int | None, option("N", "That send. Default: half of the cores, at most 8.", min=1)
    ] = None,
    max_p99: Annotated[float | None, option("MS", "Fail if an RPC's p99 is higher.")] = None,
    min_throughput: Annotated[
        float | None, option("R", "Fail if no step gets this many a second.")
    ] = None,
    max_errors: Annotated[float, option("SHARE", "Fail if a larger share of a step fails.")] = 0,
    plot: Annotated[Path | None, option("PNG", "Draw latency against load.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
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
        raise Exit(FAILED)


def _require(flag: str, value: float, least: float, most: float) -> float:
    if not least <= value <= most:
        raise BadParameter(f"{flag} is from {least:g} to {most:g}, not {value:g}.")
    return value


def _numbers(flag: str, text: str, kind: type[float], least: float) -> list[float]:
    try:
        return [_require(flag, kind(part), least, 100_000) for part in text.split(",")]
    except ValueError:
        raise BadParameter(f"{flag} takes numbers such as 1,4,16, not {text!r}.") from None
