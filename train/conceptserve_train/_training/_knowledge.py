"""Checks what an expert stated, and puts it in the family's options, where the run keeps it."""

import logging
from collections.abc import Sequence
from typing import Any

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_runtime._logic import OTHERWISE, Names, names_in, parse, split_rule
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Samples, WrittenRule, read_edges, read_rules
from conceptserve_train._families import CompiledRules, Logic, checked_edges, family_options
from conceptserve_train._runs import RunRecord

_log = logging.getLogger(__name__)
_ENOUGH_LABELS, _CHECKED_ROWS, _IMPOSSIBLE = 10, 1000, 1e-29
# The rules of `logic` have no weights, so a run that continues it can revise them.
_BUILT_ON = {"causal": ("edges", "depth"), "cmr": ("rules",), "logic": ("parts",)}


def named_by_rules(config: TrainConfig, classes: Sequence[str], known: list[str]) -> dict[str, str]:
    """The concepts that the rules name, `known` or not, each with the place of its first use."""
    names, places = Names("concept", known, is_open=True), dict[str, str]()
    for _, text, place in _written_rules(config, classes):
        if text != OTHERWISE:
            for name in names_in(parse(text, names, place)):
                places.setdefault(name, place)
    return places


def with_knowledge(config: TrainConfig, schema: Schema, start: RunRecord | None) -> TrainConfig:
    """Adds the rules or the graph to the options, or raises for what is wrong with them."""
    stated: dict[str, Any] = {}
    if config.family == "logic" or (config.family == "cmr" and _has_rules(config)):
        stated["rules"] = _checked_rules(config, schema)
    elif config.graph:
        written = read_edges(config.graph, config.encoding)
        stated["edges"] = checked_edges(written, schema, str(config.graph))
    elif config.family == "causal" and (edges := config.options["edges"]):
        written = ((tuple(edge), f"edge {n}") for n, edge in enumerate(edges, start=1))
        stated["edges"] = checked_edges(written, schema, "The option `edges`")
    options = family_options(config.family, config.options | stated).model_dump(mode="json")
    for name in _BUILT_ON.get(config.family, ()):
        if start and (options[name] or None) != (start.config.options.get(name) or None):
            flag, verb = ("--teacher", "distils") if config.teacher else ("--from", "continues")
            raise InvalidInputError(
                f"{flag} {verb} a model whose `{name}` cannot change. Leave out --logic, "
                f"--graph and that option, or train without {flag}.",
                reason="INVALID_SETTING",
            )
    return config.model_copy(update={"options": options})


def warn_of_rules(family: Logic, schema: Schema, train: Samples) -> None:
    """Warns of training rows that contradict the rules, and of concepts that none settles."""
    sample = train.sample(_CHECKED_ROWS)
    possible = family.circuit(sample.concepts.nan_to_num(1), 1 - sample.concepts.nan_to_num(0))
    own = possible.gather(1, sample.labels[:, None]).exp()
    if contrary := int((own < _IMPOSSIBLE).sum()):
        _log.warning(
            "WARNING: in %d of %d training rows, the rules exclude the row's class, given its "
            "concept labels. Fully corrected, the model follows the rules and not those rows.",
            *(contrary, len(sample)),
        )
    concepts = train.concepts
    has_enough = (~concepts.isnan()).sum(dim=0) >= min(_ENOUGH_LABELS, len(concepts))
    labelled = set(has_enough.nonzero()[:, 0].tolist())
    if shortcut := CompiledRules(family.options.rules, schema).shortcut(labelled):
        _log.warning(
            "WARNING: the rules let different concepts explain the same labels, which allows a "
            "reasoning shortcut. The class %r follows from `%s`, and also from `%s`, and there "
            "are few or no concept labels to tell those apart. The model can be right for the "
            "wrong reason. Label the concepts of some rows, and check what it learns.",
            *shortcut,
        )


def _has_rules(config: TrainConfig) -> bool:
    return bool(config.logic or config.options.get("rules"))


def _written_rules(config: TrainConfig, classes: Sequence[str]) -> list[WrittenRule]:
    if config.logic:
        return read_rules(config.logic, classes, config.encoding)
    if not _has_rules(config):
        raise InvalidInputError("The family 'logic' needs --logic FILE.", reason="INVALID_SETTING")
    names, rules = Names("class", classes), []
    for label, text in config.options["rules"].items():
        place = f"The rule for {quoted(label)}"
        rules.append(WrittenRule(*split_rule(f"{label}: {text}", names, place), place))
    return rules


def _checked_rules(config: TrainConfig, schema: Schema) -> dict[str, str]:
    rules, places = dict[str, str](), dict[str, str]()
    for label, text, place in _written_rules(config, schema.classes):
        if label in rules:
            problem = f"{quoted(label)} has a rule above ({places[label]}). Join them with `or`."
        elif text == OTHERWISE and OTHERWISE in rules.values():
            problem = f"only one class can be `{OTHERWISE}`."
        else:
            rules[label], places[label] = text, place
            continue
        raise InvalidInputError(f"{place}: {problem}", reason="INVALID_RULES")
    source = str(config.logic or "The option `rules`")
    if {*rules.values()} == {OTHERWISE}:
        raise InvalidInputError(f"{source} names no concept.", reason="INVALID_RULES")
    compiled = CompiledRules(rules, schema, places)
    if config.family == "logic":
        compiled.require_complete(source)
    return rules
