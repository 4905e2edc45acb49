"""Prometheus metrics. Label values come from the bundles and the API, never from a caller."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, cast

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

# 100 microseconds to 10 seconds: a correction is at one end, a queued image near the other.
_SECONDS = [*(step * 10.0**power for power in range(-4, 1) for step in (1, 2.5, 5)), 10]
_SIZES = [2**power for power in range(8)]
REMEMBERED_PREDICTIONS = 20_000


class Metrics:
    """One process's metrics."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def metric(kind: Any, name: str, meaning: str, labels: str, **options: Any) -> Any:
            name, names = f"conceptserve_{name}", labels.split()
            return kind(name, meaning, names, registry=self.registry, **options)

        counter, histogram = partial(metric, Counter), partial(metric, Histogram, buckets=_SECONDS)
        # With several workers, a gauge shows the highest of their values.
        gauge = partial(metric, Gauge, multiprocess_mode="livemax")
        requests = counter("requests_total", "Finished calls.", "rpc model status")
        latency = histogram(
            "request_duration_seconds",
            "Time from a request's arrival in full to its reply.",
            "rpc model",
        )
        self._queue_time = histogram(
            "queue_duration_seconds",
            "Time that a request waited for a stage: decode, encoder or head.",
            "model stage",
        )
        self._batch_size = histogram(
            "batch_size",
            "Requests in one run of the encoder or the head.",
            "model stage",
            buckets=_SIZES,
        )
        self._corrections = counter(
            "corrections_total", "Predictions in which a person set this concept.", "model concept"
        )
        inputs = counter("inputs_total", "Inputs that Predict answered.", "model")
        labels = counter(
            "predictions_total",
            "Inputs, by the label that Predict gave. One with two labels counts under both.",
            "model label",
        )
        referrals = counter(
            "referrals_total",
            "Inputs that Predict referred to a person. One with two reasons counts under both.",
            "model reason",
        )
        scores = histogram(
            "shift_score",
            "How unlike the training data inputs are. Above 0.5, one is flagged as shifted.",
            "model",
            buckets=[-2, -1, -0.5, 0, 0.5, 1, 2, 4, 8],
        )
        self._versions = gauge(
            "model_versions",
            "A model's versions that are served, in shadow, retired or broken.",
            "model state",
        )
        self._unusable = gauge(
            "unusable_files",
            "Files of keys or certificates that failed to reload, and an unwritable audit log.",
            "",
        )
        self.lost_audit_logs: Counter = counter(
            "audit_logs_lost_total", "Times that the audit log was deleted or cut while in use.", ""
        )
        self._cases = counter(
            "cases_total", "Cases that were stored, dropped unstored, erased or expired.", "event"
        )
        self.case_store_behind: Gauge = gauge(
            "case_store_behind", "1 while answered cases wait for a failing or slow database.", ""
        )
        self._shadowed = counter(
            "shadow_inputs_total",
            "Inputs drawn for a shadow: its decision agreed or disagreed, or it skipped or failed.",
            "model version outcome",
        )
        self._model_names: set[str] = set()
        # `labels` takes a lock and checks its arguments each time, which a hot path can feel.
        self._requests_of, self._latency_of = cache(requests.labels), cache(latency.labels)
        self._labels_of, self._scores_of = cache(labels.labels), cache(scores.labels)
        self._referrals_of, self._inputs_of = cache(referrals.labels), cache(inputs.labels)

    def record_call(self, rpc: str, model: str, status: str, seconds: float) -> None:
        """Counts one finished call. `model` is empty if the call reached none."""
        self._requests_of(rpc, model, status).inc()
        self._latency_of(rpc, model).observe(seconds)

    def record_prediction(
        self,
        model: str,
        labels: Sequence[str],
        shift_score: float | None,
        refer_reasons: Sequence[str],
    ) -> None:
        """Counts one input of Predict, which shows a drift in what the model is sent."""
        self._inputs_of(model).inc()
        for label in labels:
            self._labels_of(model, label).inc()
        if shift_score is not None:
            self._scores_of(model).observe(shift_score)
        for reason in refer_reasons:
            self._referrals_of(model, reason).inc()

    def count_cases(self, event: str, count: int) -> None:
        """Counts what became of some cases."""
        self._cases.labels(event).inc(count)

    def count_shadow(self, model: str, version: str, outcome: str) -> None:
        """Counts one input that was drawn for a shadow version."""
        self._shadowed.labels(model, version, outcome).inc()

    def record_files(self, versions: Mapping[str, Sequence[str]], unusable_files: int) -> None:
        """Sets the gauges. `versions` has, for each state, the model's name of each version."""
        self._model_names.update(*versions.values())
        for state, names in versions.items():
            for name in self._model_names:
                self._versions.labels(name, state).set(names.count(name))
        self._unusable.set(unusable_files)

    def wait_observer(self, model: str, stage: str) -> Callable[[float], None]:
        """Returns the function that records one request's wait for a stage."""
        return cast(Histogram, self._queue_time.labels(model, stage)).observe

    def batch_observer(self, model: str, stage: str) -> Callable[[Sequence[float]], None]:
        """Returns the function that records a batch, given each of its requests' waits."""
        sizes = self._batch_size.labels(model, stage)
        observe_wait = self.wait_observer(model, stage)

        def observe(waits: Sequence[float]) -> None:
            sizes.observe(len(waits))
            for wait in waits:
                observe_wait(wait)

        return observe

    def correction_counter(self, model: str, concepts: Sequence[str]) -> "CorrectionCounter":
        """Returns the counter of one model's corrections."""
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
