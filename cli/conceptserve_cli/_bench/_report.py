"""Turns what the senders measured into figures, failed thresholds, a table, JSON and a plot."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from ._load import LoadStep, Measurements

_BUSY = 0.8
_LATE_SHARE = 0.05


@dataclass(frozen=True)
class RpcResult:
    """One RPC's figures in one step. Latencies are of answered requests; None without any."""

    requests: int
    throughput: float
    p50_ms: float | None
    p99_ms: float | None
    errors: dict[str, int]


@dataclass(frozen=True)
class StepResult:
    """One step's figures. It has a concurrency or a rate."""

    load: str
    concurrency: int | None
    rate: float | None
    seconds: float
    throughput: float
    #: Whether this tool, and not the server, may have been the limit.
    tool_limited: bool
    rpcs: dict[str, RpcResult]


def summarise(step: LoadStep, measurements: Sequence[Measurements]) -> StepResult:
    """Combines the processes' measurements, with percentiles over all their requests together."""
    rpcs = {}
    for rpc in ("Predict", "Intervene"):
        seconds = np.concatenate([seen.latencies[rpc] for seen in measurements])
        errors = sum((seen.errors[rpc] for seen in measurements), Counter[str]())
        throughput = sum(seen.answered[rpc] for seen in measurements) / step.duration
        p50 = p99 = None
        if len(seconds):
            p50, p99 = np.percentile(1000 * seconds, (50, 99), method="inverted_cdf").tolist()
        if (requests := len(seconds) + errors.total()) or throughput:
            rpcs[rpc] = RpcResult(requests, throughput, p50, p99, dict(errors))
    sent = sum(figures.requests for figures in rpcs.values())
    is_late = sum(seen.late for seen in measurements) > _LATE_SHARE * sent
    return StepResult(
        load=str(step),
        concurrency=step.callers or None,
        rate=step.rate or None,
        seconds=step.duration,
        throughput=sum(figures.throughput for figures in rpcs.values()),
        tool_limited=is_late or any(seen.busy > _BUSY for seen in measurements),
        rpcs=rpcs,
    )


def failures(
    results: Sequence[StepResult], max_p99: float | None, min_throughput: float | None, share: float
) -> list[str]:
    """Lists the thresholds that were crossed. `share` is how much of a step may fail."""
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
    model: str, results: Sequence[StepResult], failed: Sequence[str], as_json: bool
) -> None:
    """Prints the figures on stdout, and warnings and failures on stderr."""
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


def _table(results: Sequence[StepResult]) -> Table:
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


def draw(model: str, results: Sequence[StepResult], file: Path) -> None:
    """Plots latency against load. Where a line turns upward, the server is saturated."""
    from matplotlib.figure import Figure  # Slow to import, and needed only for --plot.

    ordered = sorted(results, key=lambda result: result.rate or result.concurrency or 0)
    rpcs = list(dict.fromkeys(rpc for result in ordered for rpc in result.rpcs)) or ["Predict"]
    figure = Figure(figsize=(1 + 4.5 * len(rpcs), 4), layout="constrained")
    figure.suptitle(f"{model}: latency against load", parse_math=False)
    for rpc, axes in zip(rpcs, figure.subplots(1, len(rpcs), squeeze=False)[0], strict=True):
        points = [
            (result.throughput, figures.p50_ms, figures.p99_ms, _label(result))
            for result in ordered
            if (figures := result.rpcs.get(rpc)) and figures.p99_ms
        ]
        axes.set(title=rpc, xlabel="answers a second, all RPCs together", ylabel="milliseconds")
        if not points:
            axes.text(0.5, 0.5, "No request was answered.", ha="center", transform=axes.transAxes)
            continue
        rates, p50, p99, labels = zip(*points, strict=True)
        axes.plot(rates, p99, "s--", color="tab:orange", label="p99")
        axes.plot(rates, p50, "o-", color="tab:blue", label="p50")
        for label, x, y in zip(labels, rates, p99, strict=True):
            axes.annotate(label, (x, y), (-4, 6), textcoords="offset points", ha="right", size=8)
        axes.set(xlim=(0, 1.1 * max(rates) or 1), ylim=(0, 1.15 * max(p99)))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", frameon=False)
    figure.savefig(file, dpi=130)


def _label(result: StepResult) -> str:
    has_errors = any(figures.errors for figures in result.rpcs.values())
    return result.load + ", errors" * has_errors + ", tool-limited" * result.tool_limited
