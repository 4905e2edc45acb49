"""The columns of a table of answers, which `predict --out` and `ConceptModel` share."""

from collections.abc import Iterable, Mapping
from typing import Any

from conceptserve_runtime._decision import TASKS, rule_text

_SEPARATOR = "; "
_SINGLE = {"label": str, "decision": str, "refer": bool}
_LISTS = ("refer_reasons", "out_of_range", "missing")
_QUESTIONS = 5
#: The columns of the reply fields that only some models fill.
_OPTIONAL: dict[str, dict[str, type]] = {
    "labels": {"labels": str},
    "value": {"value": float},
    "interval": {"interval_low": float, "interval_high": float},
    "truncated": {"truncated": bool},
    "sentence": {"sentence": str},
    "likely_mistake": {"likely_mistake": bool},
    "class_uncertainty": {"class_uncertainty": float},
}
#: The reply fields that a bundle fills if it has an extra, by that extra.
_OF_EXTRAS = {
    "captioner": "sentence",
    "mistake_score": "likely_mistake",
    "class_uncertainty": "class_uncertainty",
    "concept_uncertainty": "concept_uncertainty",
}


def optional_fields(model: Any) -> tuple[str, ...]:
    """The reply fields that this `Manifest` or `ModelInfo` fills, and that not every model does."""
    extras = model.extras if hasattr(model, "extras") else model.capabilities
    of_extras = (field for extra, field in _OF_EXTRAS.items() if extra in extras)
    return (*TASKS[model.task].reply_fields, *(["truncated"] if model.text else []), *of_extras)


def answer_columns(model: Any) -> dict[str, type]:
    """The columns that every table of a model's answers has, with the type of their cells."""
    fields = optional_fields(model)
    return {
        **_SINGLE,
        **{name: kind for field in fields for name, kind in _OPTIONAL.get(field, {}).items()},
        **dict.fromkeys(_LISTS, str),
        "error": str,
        **{f"probability_{name}": float for name in model.classes if "value" not in fields},
        **{f"concept_{name}": float for name in model.concepts},
        **{f"uncertainty_{c}": float for c in model.concepts if "concept_uncertainty" in fields},
        "shift_score": float,
        "low_confidence": bool,
    }


def columns_of(kinds: Iterable[str], records: Iterable[Mapping[str, Any]]) -> list[str]:
    """The model's `answer_columns`, and then those that advice has added."""
    added = dict.fromkeys(name for record in records for name in record)
    return list(dict.fromkeys([*kinds, *(name for name in added if name not in _OPTIONAL)]))


def answer_record(answer: Any) -> dict[str, Any]:
    """Flattens an `Answer`, or a client's `Prediction`. Advice adds columns of its own."""
    record = {name: getattr(answer, name) for name in (*_SINGLE, "shift_score", "low_confidence")}
    record |= {name: _SEPARATOR.join(getattr(answer, name)) for name in _LISTS}
    record |= {"labels": _SEPARATOR.join(answer.labels), "truncated": answer.truncated}
    if answer.interval:  # It says what the probabilities of a few dozen points would.
        low, high = answer.interval
        record |= {"value": answer.value, "interval_low": low, "interval_high": high}
    else:
        record |= {f"probability_{name}": value for name, value in answer.probabilities.items()}
    record |= {f"concept_{name}": value for name, value in answer.concepts.items()}
    whole = "likely_mistake", "class_uncertainty", "sentence"
    record |= {name: getattr(answer, name) for name in whole}
    record |= {f"uncertainty_{c}": value for c, value in (answer.concept_uncertainty or {}).items()}
    if answer.rule:
        record["rule"] = rule_text(answer.rule)
    if answer.policy:
        groups = [each.group for each in answer.suggestions[:_QUESTIONS]]
        record["suggestions"] = _SEPARATOR.join(groups)
    for label, why in answer.explanation.classes.items() if answer.explanation else ():
        # Of several labels none is the one, so each is named.
        is_the_label = answer.interval or (label == answer.label and not answer.labels)
        to = "" if is_the_label else f"_to_{label}"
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
