"""The two tables: every contender, and the targets as ratios within a round."""

import operator

import numpy as np

from benchmarks.serving.trials import Trial

Trials = dict[str, list[Trial]]

_FIGURES = {
    "rate": lambda trial: trial.per_second,
    "cpu": lambda trial: trial.cpu_ms,
    "p50": lambda trial: np.median(trial.latencies_ms),
    "p99": lambda trial: np.percentile(trial.latencies_ms, 99),
}
_PREDICT = ("rate", "Predict: conceptserve, 16")
_ONE_CALLER = ("cpu", "Intervene: conceptserve, 1")
_STREAMED = ("rate", "Intervene: conceptserve, stream, 16")
_GUARDED = ("p50", "Intervene: conceptserve, guarded, 1")
PEERS = ("Triton", "Triton, batched", "mosec", "mosec, batched", "MLServer")
AT_LEAST, AT_MOST = "at least", "at most"
# A figure is a kind and some rows. Of several rows, it is that of the best.
_TARGETS = [
    ("Predict against the bare loop", _PREDICT,
     ("rate", *(f"Predict: bare loop, batch {size}" for size in (1, 4, 8))), AT_LEAST, 0.92),
    ("The same, with four callers", ("rate", "Predict: conceptserve, 4"),
     ("rate", *(f"Predict: bare loop, batch {size}" for size in (1, 4))), AT_LEAST, 0.95),
    ("Predict against the best peer", _PREDICT,
     ("rate", *(f"Predict: {peer}, 16" for peer in PEERS)), AT_LEAST, 1),
    ("Predict against PyTorch, one image at a time", _PREDICT,
     ("rate", "Predict: PyTorch, batch 1"), AT_LEAST, 3.5),
    ("Predict against PyTorch at its best batch", _PREDICT,
     ("rate", *(f"Predict: PyTorch, batch {size}" for size in (1, 4, 16))), AT_LEAST, 3.5),
    ("Intervene, one caller: CPU against Triton", _ONE_CALLER,
     ("cpu", "Intervene: Triton, 1", "Intervene: Triton, batched, 1"), AT_MOST, 1.1),
    ("Intervene, one caller: CPU against MLServer", _ONE_CALLER,
     ("cpu", "Intervene: MLServer, 1"), AT_MOST, 0.6),
    ("Intervene, streamed: CPU against Triton's best batching", ("cpu", _STREAMED[1]),
     ("cpu", "Intervene: Triton, batched, 16", "Intervene: Triton, batched, stream, 16"),
     AT_MOST, 0.8),
    ("The same, against a caller who stacks Triton's tensor", ("cpu", _STREAMED[1]),
     ("cpu", "Intervene: Triton, stacked by the caller, 16"), AT_MOST, 0.8),
    ("Intervene, streamed: throughput against batched Triton", _STREAMED,
     ("rate", "Intervene: Triton, batched, 16"), AT_LEAST, 1.2),
    ("The same, with Triton streamed too", _STREAMED,
     ("rate", "Intervene: Triton, batched, stream, 16"), AT_LEAST, 1.2),
    ("The same, with a message for each of our corrections",
     ("rate", "Intervene: conceptserve, stream, a message each, 16"),
     ("rate", "Intervene: Triton, batched, 16"), AT_LEAST, 1.2),
    ("Intervene, guarded: p50 against an empty call", _GUARDED,
     ("p50", "Empty gRPC call, 1"), AT_MOST, 1.8),
    ("Re-running PyTorch against a guarded correction: p50",
     ("p50", "Correction: PyTorch, whole model"), _GUARDED, AT_LEAST, 100),
    ("Intervene's p99 beside saturated Predict, against a Predict's p50",
     ("p99", "Intervene beside Predict: conceptserve"),
     ("p50", "Predict: conceptserve, 1"), AT_MOST, 0.5),
]  # fmt: skip


def contenders(trials: Trials) -> str:
    """A number after a name is the requests in flight."""
    lines = ["| | a second (quartiles) | CPU ms each | p50 ms | p99 ms |", "|---" * 5 + "|"]
    for name in trials:
        rate, *rest = (_figure(trials, kind, name) for kind in _FIGURES)
        medians = " | ".join(_number(np.median(values)) for values in rest)
        lines.append(f"| {name} | {_spread(rate)} | {medians} |")
    return "\n".join(lines)


def targets(trials: Trials, resident_mb: list[float], requests: int) -> str:
    rows = ratios(trials, _TARGETS)
    if resident_mb:
        growth = 100 * (resident_mb[-1] / resident_mb[0] - 1)
        span = f"from {requests // 10:,} to {requests:,} requests"
        rows.append(("Resident memory under load, MB", [max(resident_mb)], AT_MOST, 300))
        rows.append((f"Its growth {span}, %", [growth], AT_MOST, 5))
    return verdicts(rows)


def ratios(trials: Trials, wanted: list[tuple]) -> list[tuple]:
    """Each target's name, values, side and bound, if its rows were measured."""
    return [
        (name, _figure(trials, *above) / _figure(trials, *below), side, bound)
        for name, above, below, side, bound in wanted
        if trials.keys() & above[1:] and trials.keys() & below[1:]
    ]


def verdicts(rows: list[tuple]) -> str:
    lines = ["| measure | target | median (quartiles) | |", "|---" * 4 + "|"]
    for name, values, side, bound in rows:
        holds = operator.ge if side == AT_LEAST else operator.le
        low, median, high = (holds(q, bound) for q in np.percentile(values, (25, 50, 75)))
        verdict = "met" if median else "within the spread" if low or high else "**missed**"
        lines.append(f"| {name} | {side} {bound:g} | {_spread(values)} | {verdict} |")
    return "\n".join(lines)


def _figure(trials: Trials, kind: str, *names: str) -> np.ndarray:
    rows = [np.array(list(map(_FIGURES[kind], trials[name]))) for name in names if name in trials]
    return (max if kind == "rate" else min)(rows, key=np.median)


def _spread(values: np.ndarray | list[float]) -> str:
    low, median, high = map(_number, np.percentile(values, (25, 50, 75)))
    return median if len(values) == 1 else f"{median} ({low} to {high})"


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
