"""Metrics of drift and of the server's upkeep. No label value comes from a caller."""

from collections import Counter as Tally
from collections.abc import Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from conceptserve_runtime._decision import Outcome
from conceptserve_server._registry import Registry
from conceptserve_server._served_model import ServedModel


class DriftMetrics:
    """Counts each input once, at Predict."""

    def __init__(self, registry: CollectorRegistry) -> None:
        labels = Counter(
            "conceptserve_predictions_total",
            "Inputs, by the label that Predict gave.",
            ["model", "label"],
            registry=registry,
        )
        scores = Histogram(
            "conceptserve_shift_score",
            "How unlike the training data inputs are. Above 0.5, one is flagged as shifted.",
            ["model"],
            buckets=[-2, -1, -0.5, 0, 0.5, 1, 2, 4, 8],
            registry=registry,
        )
        self._labels_of, self._scores_of = cache(labels.labels), cache(scores.labels)

    def record(self, model: ServedModel, outcome: Outcome) -> None:
        """Counts one prediction."""
        self._labels_of(model.name, model.manifest.classes[outcome.label_index]).inc()
        if outcome.shift_score is not None:
            self._scores_of(model.name).observe(outcome.shift_score)


class UpkeepMetrics:
    """With several workers, each gauge shows the highest of their values."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._versions = Gauge(
            "conceptserve_model_versions",
            "A model's versions that are served, retired or broken.",
            ["model", "state"],
            registry=registry,
            multiprocess_mode="livemax",
        )
        self._unusable = Gauge(
            "conceptserve_unusable_files",
            "Files of keys or certificates that failed to reload, and an unwritable audit log.",
            registry=registry,
            multiprocess_mode="livemax",
        )
        self._names: set[str] = set()

    def record(self, registry: Registry, broken: Iterable[str], unusable_files: int) -> None:
        """Sets every gauge."""
        counts = {
            "served": Tally({name: len(versions) for name, versions in registry.models.items()}),
            "retired": Tally(version.name for version in registry.retired),
            "broken": Tally(broken),
        }
        self._names.update(*counts.values())
        for state, tally in counts.items():
            for name in self._names:
                self._versions.labels(name, state).set(tally[name])
        self._unusable.set(unusable_files)
