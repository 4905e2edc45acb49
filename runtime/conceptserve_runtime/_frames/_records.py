"""The columns of a table of answers, which `predict --out` and `ConceptModel` share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from conceptserve_runtime._decision import rule_text

_SEPARATOR = "; "
_SINGLE = {"label": str, "decision": str, "refer": bool}
_LISTS = ("refer_reasons", "out_of_range", "missing")
_QUESTIONS = 5


def answer_columns(classes: Sequence[str], concepts: Sequence[str]) -> dict[str, type]:
    """The columns that every table of answers has, with the type of their cells."""
    return {
        **_SINGLE,
        **dict.fromkeys(_LISTS, str),
        "error": str,
        **{f"probability_{name}": float for name in classes},
        **{f"concept_{name}": float for name in concepts},
        "shift_score": float,
        "low_confidence": bool,
    }


def answer_record(answer: Any) -> dict[str, Any]:
    """Flattens an `Answer`, or a client's `Prediction`. Advice adds columns of its own."""
    record = {name: getattr(answer, name) for name in (*_SINGLE, "shift_score", "low_confidence")}
    record |= {name: _SEPARATOR.join(getattr(answer, name)) for name in _LISTS}
    record |= {f"probability_{name}": value for name, value in answer.probabilities.items()}
    record |= {f"concept_{name}": value for name, value in answer.concepts.items()}
    if answer.rule:
        record["rule"] = rule_text(answer.rule)
    if answer.policy:
        groups = [each.group for each in answer.suggestions[:_QUESTIONS]]
        record["suggestions"] = _SEPARATOR.join(groups)
    for label, why in answer.explanation.classes.items() if answer.explanation else ():
        to = "" if label == answer.label else f"_to_{label}"
        record |= {f"contribution_{name}{to}": size for name, size in why.contributions.items()}
    return record


def error_record(message: str) -> dict[str, Any]:
    """The row of an input with no answer. It is referred, so that a filter does not drop it."""
    return {"refer": True, "error": message}


def with_kept(kept: Iterable[Any], taken: Iterable[str]) -> Mapping[Any, Any]:
    """Names an input's columns beside the answers': its `label` becomes `input_label`."""
    names = {name: name for name in kept}
    ours = {name.casefold() for name in taken}
    used = ours | {str(name).casefold() for name in names}
    for name in names:
        if str(name).casefold() in ours:
            while names[name].casefold() in used:
                names[name] = f"input_{names[name]}"
            used.add(names[name].casefold())
    return names
