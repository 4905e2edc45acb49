"""Latency against load, a panel for each RPC."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from ._report import Result


def draw(model: str, results: Sequence[Result], file: Path) -> None:
    """Where a line turns upward, the server is saturated."""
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
        for label, *point in zip(labels, rates, p99, strict=True):
            place = (point[0], point[1])
            axes.annotate(label, place, (-4, 6), textcoords="offset points", ha="right", size=8)
        axes.set(xlim=(0, 1.1 * max(rates) or 1), ylim=(0, 1.15 * max(p99)))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", frameon=False)
    figure.savefig(file, dpi=130)


def _label(result: Result) -> str:
    has_errors = any(figures.errors for figures in result.rpcs.values())
    return result.load + ", errors" * has_errors + ", tool-limited" * result.tool_limited
