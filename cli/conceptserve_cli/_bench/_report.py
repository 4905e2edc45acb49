"""Turns what the senders saw into figures, verdicts, a table and JSON."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from ._load import Step, Tally

_BUSY = 0.8
_LATE_SHARE = 0.05


@dataclass(frozen=True)
class Figures:
    """One RPC in one step. The latencies are of answered requests; None if there was none."""

    requests: int
    throughput: float
    p50_ms: float | None
    p99_ms: float | None
    errors: dict[str, int]


@dataclass(frozen=True)
class Result:
    """One step. It has a concurrency or a rate."""

    load: str
    concurrency: int | None
    rate: float | None
    seconds: float
    throughput: float
    #: Whether this tool, and not the server, may have been the limit.
    tool_limited: bool
    rpcs: dict[str, Figures]


def summarise(step: Step, tallies: Sequence[Tally]) -> Result:
    """Percentiles are over every process's requests together."""
    rpcs = {}
    for rpc in ("Predict", "Intervene"):
        seconds = np.concatenate([tally.latencies[rpc] for tally in tallies])
        errors = sum((tally.errors[rpc] for tally in tallies), Counter[str]())
        throughput = sum(tally.answered[rpc] for tally in tallies) / step.duration
        p50 = p99 = None
        if len(seconds):
            p50, p99 = np.percentile(1000 * seconds, (50, 99), method="inverted_cdf").tolist()
        if (requests := len(seconds) + errors.total()) or throughput:
            rpcs[rpc] = Figures(requests, throughput, p50, p99, dict(errors))
    is_late = sum(t.late for t in tallies) > _LATE_SHARE * sum(f.requests for f in rpcs.values())
    return Result(
        load=str(step),
        concurrency=step.callers or None,
        rate=step.rate or None,
        seconds=step.duration,
        throughput=sum(figures.throughput for figures in rpcs.values()),
        tool_limited=is_late or any(tally.busy > _BUSY for tally in tallies),
        rpcs=rpcs,
    )


def failures(
    results: Sequence[Result], max_p99: float | None, min_throughput: float | None, share: float
) -> list[str]:
    """The thresholds that were crossed. `share` is how much of a step may fail."""
    found = []
    for result in results:
        sent = sum(figures.requests for figures in result.rpcs.values())
        failed = sum(sum(figures.errors.values()) for figures in result.rpcs.values())
        if failed > share * sent:
            found.append(f"At {result.load}, {failed} of {sent} requests failed (--max-errors).")
        elif not sent:
            found.append(f"At {result.load}, no request was measured. Raise --duration.")
        found += [
            f"At {result.load}, {rpc}'s p99 of {figures.p99_ms:.1f} ms is over --max-p99."
            for rpc, figures in result.rpcs.items()
            if max_p99 is not None and (figures.p99_ms or 0) > max_p99
        ]
    if min_throughput and (best := max(each.throughput for each in results)) < min_throughput:
        found.append(
            f"The most is {best:.1f} a second, under {min_throughput:g} (--min-throughput)."
        )
    return found


def print_results(
    model: str, results: Sequence[Result], failed: Sequence[str], as_json: bool
) -> None:
    """The figures go to stdout; warnings and failures to stderr."""
    if as_json:
        steps = list(map(asdict, results))
        print(json.dumps({"format_version": 1, "model": model, "steps": steps, "failures": failed}))
    else:
        Console(markup=False, highlight=False).print(_table(results))
    if limited := [result.load for result in results if result.tool_limited]:
        print(
            f"Warning: at {', '.join(limited)}, this tool was short of CPU or behind its schedule, "
            "so the server may do better. Raise --processes, or send from another machine.",
            file=sys.stderr,
        )
    for failure in failed:
        print(f"Failed: {failure}", file=sys.stderr)


def _table(results: Sequence[Result]) -> Table:
    table = Table("load", "RPC", box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for heading in ("sent", "answers/s", "p50 ms", "p99 ms"):
        table.add_column(heading, justify="right")
    table.add_column("errors", overflow="fold")
    for result in results:
        for rpc, figures in result.rpcs.items():
            times = ("-" if ms is None else f"{ms:,.2f}" for ms in (figures.p50_ms, figures.p99_ms))
            errors = ", ".join(f"{count} {status}" for status, count in figures.errors.items())
            rates = f"{figures.requests:,}", f"{figures.throughput:,.1f}"
            table.add_row(result.load, rpc, *rates, *times, errors or "0")
    return table
