"""Prometheus metrics. Label values come from the bundles and the API, never from a caller."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram

# 100 microseconds to 10 seconds: a correction is at one end, a queued image near the other.
_SECONDS = [*(step * 10.0**power for power in range(-4, 1) for step in (1, 2.5, 5)), 10]
_SIZES = [2**power for power in range(8)]
REMEMBERED_PREDICTIONS = 20_000


class Metrics:
    """One process's metrics."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._requests = Counter(
            "conceptserve_requests_total",
            "Finished calls.",
            ["rpc", "model", "status"],
            registry=self.registry,
        )
        self._latency = Histogram(
            "conceptserve_request_duration_seconds",
            "Time from a request's arrival in full to its reply.",
            ["rpc", "model"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self._queue_time = Histogram(
            "conceptserve_queue_duration_seconds",
            "Time that a request waited for a stage: decode, encoder or head.",
            ["model", "stage"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self._batch_size = Histogram(
            "conceptserve_batch_size",
            "Requests in one run of the encoder or the head.",
            ["model", "stage"],
            buckets=_SIZES,
            registry=self.registry,
        )
        self._corrections = Counter(
            "conceptserve_corrections_total",
            "Predictions in which a person set this concept.",
            ["model", "concept"],
            registry=self.registry,
        )
        # `labels` takes a lock and checks its arguments each time, which a hot path can feel.
        self._requests_of = cache(self._requests.labels)
        self._latency_of = cache(self._latency.labels)

    def record_call(self, rpc: str, model: str, status: str, seconds: float) -> None:
        """Counts one finished call. `model` is empty if the call reached none."""
        self._requests_of(rpc, model, status).inc()
        self._latency_of(rpc, model).observe(seconds)

    def wait_observer(self, model: str, stage: str) -> Callable[[float], None]:
        """Records one request's wait for a stage."""
        return self._queue_time.labels(model, stage).observe

    def batch_observer(self, model: str, stage: str) -> Callable[[Sequence[float]], None]:
        """Records a batch, given each of its requests' waits."""
        sizes, observe_wait = (
            self._batch_size.labels(model, stage),
            self.wait_observer(model, stage),
        )

        def observe(waits: Sequence[float]) -> None:
            sizes.observe(len(waits))
            for wait in waits:
                observe_wait(wait)

        return observe

    def correction_counter(self, model: str, concepts: Sequence[str]) -> "CorrectionCounter":
        """Counts one model's corrections."""
        return CorrectionCounter([self._corrections.labels(model, name) for name in concepts])


class CorrectionCounter:
    """Counts a concept once for each prediction, though callers resend their whole set."""

    def __init__(self, counters: Sequence[Counter], capacity: int = REMEMBERED_PREDICTIONS) -> None:
        self._counters = counters
        self._capacity = capacity
        # A bit for each counted concept, by prediction id; the least recently corrected first.
        self._counted: OrderedDict[str, int] = OrderedDict()

    def record(self, prediction_id: str, columns: Sequence[int]) -> None:
        """Counts the concepts among `columns` that are new for this prediction."""
        if not columns:
            return
        counted = self._counted.pop(prediction_id, 0)
        for column in columns:
            if not counted >> column & 1:
                counted |= 1 << column
                self._counters[column].inc()
        self._counted[prediction_id] = counted
        if len(self._counted) > self._capacity:
            self._counted.popitem(last=False)
