"""Prints the answers of `conceptserve predict`, for a person or as JSON."""

import json
import math
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from conceptserve import ModelInfo, Prediction
from conceptserve_cli._common import Case
from conceptserve_runtime import Answer
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import ConceptError
from conceptserve_runtime._decision import rule_text
from conceptserve_runtime._frames import optional_fields
from ._answers import Result

#: None if no model could be reached, and so every result is an error.
Model = Manifest | ModelInfo | None

_ALWAYS = ("label", "probabilities", "concepts", "mode", "trust", "shift_score", "missing")
_DECISION = ("decision", "refer", "refer_reasons", "out_of_range")
_FLAGS = {
    "shifted": "The input is unlike the training data, so the model may be confidently wrong.",
    "low_confidence": "The confidence is low.",
    "overruled": "The model alone would give another label.",
}
_CLASSES_SHOWN = 3
_QUESTIONS_SHOWN = 5


def print_json(model: Model, case: Case, result: Result) -> None:
    """Prints one object on one line of stdout."""
    line: dict[str, object] = {"file": case.file}
    if case.row is not None:
        line["row"] = case.row
    if case.kept:
        line["columns"] = {name: _plain(value) for name, value in case.kept.items()}
    if isinstance(result, Exception):
        code = result.code if isinstance(result, ConceptError) else result.code.name
        line["error"] = {"code": code, "reason": result.reason, "message": result.message}
    else:
        names = (*_ALWAYS, *_DECISION, *_FLAGS, *optional_fields(model))
        line.update({name: getattr(result, name) for name in names})
        if version := getattr(result, "version", ""):
            line["version"] = version
        if result.rule:
            line["rule"] = result.rule
        if result.policy:
            line["policy"] = result.policy
            line["suggestions"] = [each._asdict() for each in result.suggestions]
        if result.explanation:
            line["explanation"] = asdict(result.explanation)
    print(json.dumps(line), flush=True)


def _plain(value: object) -> object:
    """A cell as JSON can hold it: Parquet also has dates, bytes and NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def print_text(model: Model, case: Case, result: Result) -> None:
    """Prints the likeliest classes, the decision and the concepts; or the error, on stderr."""
    if isinstance(result, Exception):
        print(f"Error: {case}: {result.message}", file=sys.stderr)
        return
    assert model is not None
    print(f"{case}: {_headline(model, result)}")
    if result.sentence:
        print(f"  Read from: {result.sentence}")
    if not result.interval:
        print(f"  Decision: {result.decision}")
    if result.refer:
        print(f"  Refer to a person: {', '.join(result.refer_reasons)}")
    if result.out_of_range:
        print(f"  Far outside the training range: {', '.join(result.out_of_range)}")
    for flag, warning in _FLAGS.items():
        if getattr(result, flag):
            print(f"  Warning: {warning}")
    if result.truncated:
        print("  Warning: The text is too long, so the model read only its start.")
    if result.likely_mistake:
        print("  Warning: The model got similar inputs wrong in validation. Check the concepts.")
    if result.class_uncertainty is not None:
        print(f"  Uncertainty of the class: {result.class_uncertainty:.3g}")
    if result.missing:
        print(f"  Missing, and imputed by the model: {', '.join(result.missing)}")
    if result.rule:
        print(f"  Rule: {rule_text(result.rule)}")

    _print_concepts(model, result)
    if result.policy:
        groups = [each.group for each in result.suggestions[:_QUESTIONS_SHOWN]]
        print(f"  Check next ({result.policy}): {', '.join(groups) or 'nothing is left'}")


def _headline(model: Manifest | ModelInfo, result: Answer | Prediction) -> str:
    if result.interval:
        decimals = len(result.label.partition(".")[2])
        low, high = (_short(end, decimals) for end in result.interval)
        return f"{result.label} (90% interval: {low} to {high})"
    ranked = sorted(result.probabilities.items(), key=lambda entry: -entry[1])
    told = {name: f"{name} ({probability:.1%})" for name, probability in ranked}
    if model.task != "multi-label":
        best, *others = list(told.values())[:_CLASSES_SHOWN]
        return f"{best}, then {', '.join(others)}"
    applying = ", ".join(told.pop(name) for name in result.labels) or "none"
    return (
        f"{applying}; not {', '.join(list(told.values())[:_CLASSES_SHOWN])}" if told else applying
    )


def _print_concepts(model: Manifest | ModelInfo, result: Answer | Prediction) -> None:
    explained: Mapping[str, Any] = result.explanation.classes if result.explanation else {}
    values = {name: f"{value:.2f}" for name, value in result.concepts.items()}
    for name, measure in model.measured.items():
        values[name] = f"{_short(result.concepts[name])} {measure.unit}".rstrip()
    width, unchecked = max(map(len, values.values())), set(model.unchecked_concepts)
    for name, value in values.items():
        contributions = "".join(f"{why.contributions[name]:+6.2f}  " for why in explained.values())
        mark = "  (unchecked)" if name in unchecked else ""
        if result.concept_uncertainty:
            mark += f"  (uncertainty {result.concept_uncertainty[name]:.3g})"
        print(f"  {value:>{width}}  {contributions}{name}{mark}")
    for column, (name, why) in enumerate(explained.items()):
        which = "The second column is" if len(explained) == 1 else f"Column {column + 2} is"
        score = "estimate" if result.interval else f"score for {name}"
        print(
            f"  {which} what each adds to the model's {score}; "
            f"{why.bypass_share:.0%} bypassed the concepts."
        )
    label = result.decision if model.task == "multi-label" else result.label
    if result.explanation and (first := result.explanation.uncorrected_label) != label:
        print(f"  Before the corrections: {first}.")


def _short(value: float, decimals: int = 0) -> str:
    """Four digits, or all those before the point and that many after it."""
    digits = max(4, len(f"{abs(value):.0f}") + decimals)
    return np.format_float_positional(value, digits, unique=False, fractional=False, trim="-")
