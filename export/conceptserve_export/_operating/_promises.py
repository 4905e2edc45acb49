"""Turns a wanted sensitivity and error rate into a manifest's thresholds and referral."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from conceptserve_evaluate._answers import Encoded, answerer
from conceptserve_runtime._bundle import Manifest, Referral, Schema, Threshold
from conceptserve_runtime._common import (
    Flags,
    Floats,
    InvalidInputError,
    PreconditionError,
    quoted,
    suggestion,
)
from conceptserve_runtime._decision import INTERVAL_COVERAGE, Engine, NumberTask, Task, task_of
from ._bounds import CONFIDENCE, answers_needed, cases_needed, error_cut, sensitivity_cut
from ._fitted import f1_threshold, interval_tail

# The shares of the concept groups that an expert corrects.
_CORRECTED = {"uncorrected": 0.0, "half": 0.5, "all": 1.0}
# A cut lies this far below the case that set it, whose last digits change with the batch.
_SLACK = 1 - 1e-4
# Below this, a threshold is likelier to break its promise than to keep it.
_LEAST_CONFIDENCE = 0.5
_FEW_FOR_AN_INTERVAL = 30


@dataclass(frozen=True)
class Promises:
    """What a user wants of a bundle's decisions."""

    sensitivity: Mapping[str, float] = field(default_factory=dict)
    max_error: float | None = None

    @classmethod
    def checked(
        cls, schema: Schema, sensitivity: Mapping[str, float] | None, max_error: float | None
    ) -> "Promises":
        """Checks the rates, and spells the classes as the model does."""
        task, by_class = task_of(schema), {}
        if isinstance(task, NumberTask) and (sensitivity or max_error is not None):
            raise _invalid(
                f"{'--sensitivity' if sensitivity else '--max-error'} is about classes, and this "
                "model was trained with --task number. Its answers have an interval instead."
            )
        for name, rate in (sensitivity or {}).items():
            if (position := task.parse_label(name)) is None:
                hint = suggestion(name, schema.classes, f"It has {quoted(list(schema.classes))}.")
                raise _invalid(f"The model has no class {quoted(name)}. {hint}")
            by_class[schema.classes[position]] = _share(f"The sensitivity for {name!r}", rate)
        if task.is_exclusive and len(by_class) == len(schema.classes):
            raise _invalid(
                "Every class has a sensitivity, but finding more of one means finding fewer of "
                "another. Leave out the class that matters least."
            )
        return cls(by_class, None if max_error is None else _share("The maximum error", max_error))


@dataclass(frozen=True)
class OperatingReport:
    """How a bundle's decisions do on the validation data that they were chosen on."""

    samples: int
    #: Each figure without corrections, and with half and all of the concepts corrected.
    figures: dict[str, list[float]]
    #: The settings, in sentences.
    settings: tuple[str, ...]
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        title = f"Decisions on {self.samples} validation samples"
        lines = [f"{title:<45}{'uncorrected':>12}{'half':>9}{'all':>9}"]
        for name, values in self.figures.items():
            cells = ("-" if math.isnan(value) else f"{100 * value:.2f}" for value in values)
            lines.append(f"{name:<48}{''.join(f'{cell:>9}' for cell in cells)}")
        return "\n".join([*lines, *self.settings])


def keep_promises(
    engine: Engine, val: Encoded, promises: Promises
) -> tuple[Manifest, OperatingReport]:
    """Returns the engine's manifest with the settings. Raises if `val` cannot support them."""
    answers = [_corrected(engine, val, share) for share in _CORRECTED.values()]
    reasons = engine.referrals(val.encodings, answers[0])
    is_unfamiliar = reasons["shifted"] | reasons["out_of_range"]

    manifest = engine.manifest.model_copy(update={"thresholds": (), "referral": None})
    if isinstance(engine.task, NumberTask):
        return _with_interval(manifest, engine.task, val, answers, is_unfamiliar)

    def add(threshold: Threshold) -> Manifest:
        return manifest.model_copy(update={"thresholds": (*manifest.thresholds, threshold)})

    for name, rate in promises.sensitivity.items():
        manifest = add(_threshold(task_of(manifest), val, answers, name, rate))
    for column, name in enumerate(() if engine.task.is_exclusive else manifest.classes):
        if name not in promises.sensitivity:
            cut = f1_threshold(val.labels[:, column], answers[0][:, column])
            manifest = add(Threshold(label=name, threshold=round(cut, 4)))
    if promises.max_error:
        referral = _referral(task_of(manifest), val, answers[0], is_unfamiliar, promises.max_error)
        manifest = manifest.model_copy(update={"referral": referral})
    return manifest, _report(manifest, val, answers, is_unfamiliar)


def _with_interval(
    manifest: Manifest, task: NumberTask, val: Encoded, answers: list[Floats], is_unfamiliar: Flags
) -> tuple[Manifest, OperatingReport]:
    tail, warnings = interval_tail(task, val.labels, answers), []
    covered = [_mean(task.covers(val.labels, probs, tail)) for probs in answers]
    if min(covered) < INTERVAL_COVERAGE or len(val.labels) < _FEW_FOR_AN_INTERVAL:
        warnings.append(
            f"the {INTERVAL_COVERAGE:.0%} interval is not well calibrated. It holds "
            f"{min(covered):.0%} of {len(val.labels)} validation values. It needs "
            f"{_FEW_FOR_AN_INTERVAL} of them, within the range of the training labels."
        )
    widths = np.mean(np.diff(task.intervals(answers[0], tail)))
    figures = {"within the interval": covered, "referred": [_mean(is_unfamiliar)] * len(answers)}
    settings = (f"The interval is {widths:.3g} wide on average, with nothing corrected.",)
    report = OperatingReport(len(val.labels), figures, settings, tuple(warnings))
    return manifest.model_copy(update={"interval_tail": tail}), report


def _corrected(engine: Engine, val: Encoded, share: float) -> Floats:
    """The class probabilities in the default mode, once that share of the groups is corrected."""
    schema = engine.manifest
    draws = np.random.default_rng(0).random((len(val.labels), len(schema.groups)))
    mask = (draws[:, schema.group_of] < share) & ~np.isnan(val.concepts)
    arrays = (
        each.astype(np.float32, order="C") for each in (mask, np.where(mask, val.concepts, 0))
    )
    return answerer(engine, engine.mode(None))(val.encodings, *arrays)


def _threshold(
    earlier: Task, val: Encoded, answers: list[Floats], name: str, rate: float
) -> Threshold:
    """The highest threshold that finds `rate` of the class, however much is corrected."""
    column = earlier.classes.index(name)
    is_case = earlier.targets(val.labels)[:, column] > 0
    if (count := int(is_case.sum())) < cases_needed(rate, _LEAST_CONFIDENCE):
        raise _too_small(
            f"a sensitivity of {rate:g} for {name!r}: it has {count} such cases, and that needs "
            f"{cases_needed(rate)}. Add cases to the validation split, or ask for less"
        )
    cuts = []
    for probs in (each[is_case] for each in answers):
        made = earlier.targets(earlier.decisions(probs))
        is_taken = made[:, earlier.thresholded].any(axis=1) & earlier.is_exclusive
        cuts.append(sensitivity_cut(np.where(is_taken, -1, probs[:, column]), rate))
    cut, confidence = min(cuts)
    if cut < 0:
        raise PreconditionError(
            f"No threshold finds {rate:g} of {name!r}: the classes named before it take too many "
            "of its cases. Name it first, or ask for less.",
            reason="PROMISE_UNREACHABLE",
        )
    return Threshold(
        label=name, sensitivity=rate, threshold=cut * _SLACK, confidence=round(confidence, 4)
    )


def _referral(
    task: Task, val: Encoded, probs: Floats, is_unfamiliar: Flags, max_error: float
) -> Referral:
    decisions = task.decisions(probs)
    is_wrong = (task.marks(val.labels, decisions) < 1)[~is_unfamiliar]
    sureness = task.sureness(probs, decisions)[~is_unfamiliar]
    if (cut := error_cut(sureness, is_wrong, max_error)) is not None:
        return Referral(max_error=max_error, least_probability=cut * _SLACK)

    # How many rows would do, if they were like these and the best cut were taken.
    wrong = is_wrong[np.argsort(-sureness)].cumsum()
    counts = np.unique(np.ceil(np.linspace(0.1, 1, 10) * len(wrong)).astype(int).clip(1))
    totals = [
        math.ceil(needed * len(probs) / count)
        for count in counts[counts <= len(wrong)]
        if (needed := answers_needed(max_error, wrong[count - 1] / count))
    ]
    if totals or len(probs) < (answers_needed(max_error) or 0):
        size = f"about {max(min(totals), len(probs) + 1)}" if totals else "at least that many"
        raise _too_small(
            f"an error of at most {max_error:g}: it has {len(probs)} samples. The promise needs "
            f"{answers_needed(max_error)} accepted answers if none is wrong, and for this model "
            f"{size} validation samples. Add samples, or allow more error"
        )
    raise PreconditionError(
        f"The bundle was not written: more than {max_error:g} of even the model's surest answers "
        f"are wrong, among {len(probs)} validation samples. Allow more error, or train a better "
        f"model. The promise also needs at least {answers_needed(max_error)} accepted answers.",
        reason="PROMISE_UNREACHABLE",
    )


def _report(
    manifest: Manifest, val: Encoded, answers: list[Floats], is_unfamiliar: Flags
) -> OperatingReport:
    task = task_of(manifest)
    decisions = list(map(task.decisions, answers))
    figures, settings, warnings = {}, [], []
    for each in manifest.thresholds:
        column = manifest.classes.index(each.label)
        is_case, *calls = (task.targets(rows)[:, column] > 0 for rows in (val.labels, *decisions))
        figures[f"sensitivity for {each.label}"] = [_mean(called[is_case]) for called in calls]
        figures[f"specificity for {each.label}"] = [_mean(~called[~is_case]) for called in calls]
        verb = "is" if task.is_exclusive else "has"
        settings.append(
            f"The decision {verb} {each.label} from a probability of {each.threshold:.3g}."
        )
        if each.sensitivity and (confidence := each.confidence or 0) < CONFIDENCE:
            warnings.append(
                f"the validation data is too small to promise a sensitivity of "
                f"{each.sensitivity:g} for {each.label!r}. It has {is_case.sum()} such cases, and "
                f"that needs {cases_needed(each.sensitivity)}. The threshold finds them all, but "
                f"holds on new cases with only {confidence:.0%} confidence."
            )
    referred = [is_unfamiliar | task.is_uncertain(*p) for p in zip(answers, decisions, strict=True)]
    figures["referred"] = list(map(_mean, referred))
    figures["wrong among the rest"] = [
        _mean(task.marks(val.labels, made)[~out] < 1)
        for made, out in zip(decisions, referred, strict=True)
    ]
    if manifest.referral:
        least = manifest.referral.least_probability
        settings.append(f"A decision with a probability below {least:.3g} is referred.")
    return OperatingReport(len(val.labels), figures, tuple(settings), tuple(warnings))


def _mean(flags: Flags) -> float:
    return float(flags.mean()) if len(flags) else math.nan


def _share(what: str, rate: float) -> float:
    if not 0 < rate < 1:
        raise _invalid(f"{what} is a share above 0 and below 1, such as 0.9 or 0.1, not {rate:g}.")
    return rate


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_SETTING")


def _too_small(promise: str) -> PreconditionError:
    return PreconditionError(
        f"The bundle was not written: the validation data is too small to promise {promise}.",
        reason="VALIDATION_TOO_SMALL",
    )
