"""How `conceptserve predict` prints an answer or an error."""

import json
import sys
from dataclasses import asdict

from conceptserve import ConceptServeError, Prediction
from conceptserve_cli._common import Case
from conceptserve_runtime import Answer
from conceptserve_runtime._common import ConceptError
from conceptserve_runtime._decision import rule_text

Result = Answer | Prediction | ConceptError | ConceptServeError

_ALWAYS = ("label", "probabilities", "concepts", "mode", "trust", "shift_score", "missing")
_FLAGS = {
    "shifted": "The input is unlike the training data, so the model may be confidently wrong.",
    "low_confidence": "The confidence is low.",
    "overruled": "The model alone would give another label.",
}
_CLASSES_SHOWN = 3
_QUESTIONS_SHOWN = 5


def print_json(case: Case, result: Result) -> None:
    """One object on one line of stdout."""
    line: dict[str, object] = {"file": case.file}
    if case.row is not None:
        line["row"] = case.row
    if isinstance(result, Exception):
        code = result.code if isinstance(result, ConceptError) else result.code.name
        line["error"] = {"code": code, "reason": result.reason, "message": result.message}
    else:
        line.update({name: getattr(result, name) for name in (*_ALWAYS, *_FLAGS)})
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


def print_text(case: Case, result: Result) -> None:
    """The likeliest classes and every concept on stdout, or the error on stderr."""
    if isinstance(result, Exception):
        print(f"Error: {case}: {result.message}", file=sys.stderr)
        return
    ranked = sorted(result.probabilities.items(), key=lambda entry: -entry[1])[:_CLASSES_SHOWN]
    best, *others = (f"{name} ({probability:.1%})" for name, probability in ranked)
    print(f"{case}: {best}, then {', '.join(others)}")
    for flag, warning in _FLAGS.items():
        if getattr(result, flag):
            print(f"  Warning: {warning}")
    if result.missing:
        print(f"  Missing, and imputed by the model: {', '.join(result.missing)}")
    if result.rule:
        print(f"  Rule: {rule_text(result.rule)}")

    why = result.explanation.classes[result.label] if result.explanation else None
    for name, probability in result.concepts.items():
        contribution = f"{why.contributions[name]:+6.2f}  " if why else ""
        print(f"  {probability:.2f}  {contribution}{name}")
    if why and result.explanation:
        print(
            f"  The second column is what each adds to the model's score for {result.label}; "
            f"{why.bypass_share:.0%} bypassed the concepts."
        )
        if (first := result.explanation.uncorrected_label) != result.label:
            print(f"  Before the corrections: {first}.")
    if result.policy:
        groups = [each.group for each in result.suggestions[:_QUESTIONS_SHOWN]]
        print(f"  Check next ({result.policy}): {', '.join(groups) or 'nothing is left'}")
