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
from conceptserve_runtime._decision import ClassTask, Engine
from ._bounds import CONFIDENCE, answers_needed, cases_needed, error_cut, sensitivity_cut

# The shares of the concept groups that an expert corrects.
_CORRECTED = {"uncorrected": 0.0, "half": 0.5, "all": 1.0}
# A cut lies this far below the case that set it, whose last digits change with the batch.
_SLACK = 1 - 1e-4
# Below this, a threshold is likelier to break its promise than to keep it.
_LEAST_CONFIDENCE = 0.5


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
        task, by_class = ClassTask(schema.classes), {}
        for name, rate in (sensitivity or {}).items():
            if (position := task.parse_label(name)) is None:
                hint = suggestion(name, schema.classes, f"It has {quoted(list(schema.classes))}.")
                raise _invalid(f"The model has no class {quoted(name)}. {hint}")
            by_class[schema.classes[position]] = _share(f"The sensitivity for {name!r}", rate)
        if len(by_class) == len(schema.classes):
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

    classes, thresholds, referral = engine.manifest.classes, list[Threshold](), None
    for name, rate in promises.sensitivity.items():
        thresholds.append(_threshold(ClassTask(classes, thresholds), val, answers, name, rate))
    if promises.max_error:
        task = ClassTask(classes, thresholds)
        referral = _referral(task, val, answers[0], is_unfamiliar, promises.max_error)
    manifest = engine.manifest.model_copy(
        update={"thresholds": tuple(thresholds), "referral": referral}
    )
    return manifest, _report(manifest, val, answers, is_unfamiliar)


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
    earlier: ClassTask, val: Encoded, answers: list[Floats], name: str, rate: float
) -> Threshold:
    """The highest threshold that finds `rate` of the class, however much is corrected."""
    column = earlier.classes.index(name)
    is_case = val.labels == column
    if (count := int(is_case.sum())) < cases_needed(rate, _LEAST_CONFIDENCE):
        raise _too_small(
            f"a sensitivity of {rate:g} for {name!r}: it has {count} such cases, and that needs "
            f"{cases_needed(rate)}. Add cases to the validation split, or ask for less"
        )
    cuts = []
    for probs in (each[is_case] for each in answers):
        is_taken = np.isin(earlier.decisions(probs), earlier.thresholded)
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
    task: ClassTask, val: Encoded, probs: Floats, is_unfamiliar: Flags, max_error: float
) -> Referral:
    decisions = task.decisions(probs)
    is_wrong = (decisions != val.labels)[~is_unfamiliar]
    sureness = probs[np.arange(len(probs)), decisions][~is_unfamiliar]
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
    task = ClassTask(manifest.classes, manifest.thresholds, manifest.referral)
    decisions = list(map(task.decisions, answers))
    figures, settings, warnings = {}, [], []
    for each in manifest.thresholds:
        column = manifest.classes.index(each.label)
        is_case = val.labels == column
        figures[f"sensitivity for {each.label}"] = [_mean(d[is_case] == column) for d in decisions]
        figures[f"specificity for {each.label}"] = [_mean(d[~is_case] != column) for d in decisions]
        settings.append(f"The decision is {each.label} from a probability of {each.threshold:.3g}.")
        if (confidence := each.confidence or 0) < CONFIDENCE:
            warnings.append(
                f"the validation data is too small to promise a sensitivity of "
                f"{each.sensitivity:g} for {each.label!r}. It has {is_case.sum()} such cases, and "
                f"that needs {cases_needed(each.sensitivity)}. The threshold finds them all, but "
                f"holds on new cases with only {confidence:.0%} confidence."
            )
    referred = [is_unfamiliar | task.is_uncertain(*p) for p in zip(answers, decisions, strict=True)]
    figures["referred"] = list(map(_mean, referred))
    figures["wrong among the rest"] = [
        _mean((made != val.labels)[~out]) for made, out in zip(decisions, referred, strict=True)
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
