"""Measures whether an expert who is always right makes the answers better."""

import math
from dataclasses import dataclass

import numpy as np

from conceptserve_evaluate._answers import Encoded, answerer
from conceptserve_runtime._decision import Engine, Mode

_SHARES = {"half": 0.5, "all": 1.0}
_LEAST_LOSS = 0.01
# With fewer samples than this, a loss of five points can go unseen.
_ENOUGH_SAMPLES = 100


@dataclass(frozen=True)
class CorrectionEffect:
    """The accuracy with and without corrections, on validation samples that have concept labels."""

    samples: int
    uncorrected: float
    #: By mode, with "half" and with "all" of the labelled concepts corrected.
    corrected: dict[str, dict[str, float]]
    #: What a user has to be told: that corrections hurt, or that it could not be measured.
    warnings: tuple[str, ...]
    #: What the figures are: the accuracy, or another task's measure.
    metric: str = "accuracy"

    def __str__(self) -> str:
        title = f"{self.metric.capitalize()} on {self.samples} with concept labels"
        lines = [f"{title:<39}{'uncorrected':>18}{'half':>9}{'all':>9}"]
        for mode, scores in self.corrected.items():
            figures = "".join(f"{100 * score:>9.2f}" for score in scores.values())
            lines.append(f"{mode:<48}{100 * self.uncorrected:>9.2f}{figures}")
        return "\n".join(lines)


def measure_corrections(engine: Engine, val: Encoded) -> CorrectionEffect:
    """Measures the effect, and warns of a loss that is at least a point and a standard error."""
    schema, rows = engine.manifest, np.flatnonzero(~np.isnan(val.concepts).all(axis=1))
    if not len(rows):
        return CorrectionEffect(0, math.nan, {}, _too_few(0, len(val.labels)))
    labelled, is_known = val.take(rows), ~np.isnan(val.concepts[rows])
    values = np.nan_to_num(labelled.concepts).astype(np.float32, order="C")
    draws = np.random.default_rng(0).random((len(rows), len(schema.groups)))[:, schema.group_of]

    def is_right(mode: Mode, share: float) -> np.ndarray:
        mask = (is_known & (draws < share)).astype(np.float32, order="C")
        labels = engine.task.labels(answerer(engine, mode)(labelled.encodings, mask, values * mask))
        return engine.task.marks(labelled.labels, labels)

    metric = engine.task.metric
    before, corrected, warnings = is_right(Mode.AS_TRAINED, 0), {}, []
    for mode in (Mode.GUARDED, Mode.AS_TRAINED):
        after = {name: is_right(mode, share) for name, share in _SHARES.items()}
        corrected[mode.value] = {name: float(right.mean()) for name, right in after.items()}
        name, worst = min(after.items(), key=lambda entry: entry[1].mean())
        lost = before - worst
        if lost.mean() >= max(_LEAST_LOSS, lost.std() / math.sqrt(len(rows))):
            warnings.append(
                f"corrections hurt this model. In the mode {mode}, an expert who rightly states "
                f"{name} of the concepts takes the {metric} from {before.mean():.1%} to "
                f"{worst.mean():.1%}, on {len(rows)} validation samples. Label the concepts of "
                "more rows and train again, before anyone relies on a corrected answer."
            )
    warnings += _too_few(len(rows), len(val.labels))
    return CorrectionEffect(len(rows), float(before.mean()), corrected, tuple(warnings), metric)


def _too_few(labelled: int, samples: int) -> tuple[str, ...]:
    if labelled >= min(_ENOUGH_SAMPLES, samples / 2):
        return ()
    return (
        f"only {labelled} of the {samples} validation samples have concept labels, which is too "
        "few to show that corrections help. With so few labels they can hurt.",
    )
