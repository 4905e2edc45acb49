"""Reads a data folder for rules, which can name concepts that have no labels."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from conceptserve_dataio import _columns
from conceptserve_dataio._tables import Column
from conceptserve_runtime._bundle import GROUP_SEPARATOR, Schema
from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted, suggestion
from ._labelled import LabelledData, read_rows, sort_columns
from ._labels_table import read_labels_table

_log = logging.getLogger(__name__)
_MOST_NAMED = 1000
#: From the classes and the table's concepts, to the concepts that the rules name, and where.
Naming = Callable[[Sequence[str], list[str]], Mapping[str, str]]


def read_data_by_rules(
    folder: Path,
    naming: Naming,
    *,
    input: str | None,
    concepts: _columns.Choice,
    features: Sequence[str],
    ignore: Sequence[str],
    encoding: str | None,
    stable_splits: bool,
) -> LabelledData:
    """Reads as `read_data` does. The rules fill in what empty or absent columns cannot tell."""
    labels, table = _columns.label_reader("class"), read_labels_table(folder, encoding)
    classes = labels.classes(_columns.label_column(table))
    main = _columns.choose_input(table, input, bool(features), ignore)
    inputs, candidates = sort_columns(table, main, features, ignore)
    chosen = _columns.choose_columns(candidates, concepts, encoding)
    known = [*_columns.possible_concepts(chosen), *(c.name for c in chosen if not c.known)]
    named = naming(classes, known)
    if len(named) > _MOST_NAMED:
        raise InvalidInputError(
            f"The rules name {len(named):,} concepts, and the limit is {_MOST_NAMED:,}.",
            reason="RULES_TOO_LARGE",
        )

    names, exclusive = list[str](), list[str]()
    for column, some in chosen.items():
        if members := _members(column, named):
            names += members
            exclusive += [column.name] * (len(members) > 1)
        elif column.known:
            own, groups = _columns.infer_concepts({column: some})
            names, exclusive = names + own, exclusive + groups
        elif column.name in named or _group(column.name) in map(_group, named):
            names.append(column.name)
    if not names:
        order = {group: at for at, group in enumerate(dict.fromkeys(map(_group, named)))}
        names = [name for name in named if not table.find(_group(name))]
        names.sort(key=lambda name: order[_group(name)])
        _log.info("The rules name %d concepts: %s.", len(names), quoted(names, 600))
    for name in (name for name in named if name not in names):
        raise InvalidInputError(
            f"{named[name]}: the data has no concept {quoted(name)}. "
            + suggestion(name, names, _advice(name, table.find(_group(name)), names)),
            reason="UNKNOWN_CONCEPT",
            metadata={"concept": name[:200]},
        )

    filled = {_group(column.name) for column in chosen if column.known}
    blank = [name for name in names if _group(name) not in filled]
    groups = [_group(name) for name in blank if GROUP_SEPARATOR in name]
    exclusive += [group for group in groups if groups.count(group) > 1]
    try:
        plain = Schema.from_names(classes, names, exclusive)
    except ValidationError as error:
        raise InvalidInputError(
            f"{table.source} cannot be used with these rules: {describe_invalid(error)}.",
            reason="INVALID_SCHEMA",
        ) from None
    schema = Schema(**plain.model_dump() | {"origins": dict.fromkeys(blank, "rules")})
    data = read_rows(table, schema, main, _columns.infer_feature_names(inputs), True, stable_splits)
    _columns.log_notices(table, inputs, chosen, ignore, labels, (), main)
    return data


def _members(column: Column, named: Mapping[str, str]) -> list[str]:
    """The members of a group whose column is mostly empty, and so need not show them all."""
    prefix = column.name + GROUP_SEPARATOR
    members = [name for name in named if name.startswith(prefix)]
    if not members or 2 * column.count(column.known) > len(column.codes):
        return []
    return list(dict.fromkeys([*members, *(prefix + value for value in column.known)]))


def _advice(name: str, column: Column | None, names: Sequence[str]) -> str:
    if _group(name) in map(_group, names):
        return f"The concepts are {quoted(names, 400)}."
    if column:
        return f"The column {quoted(column.name)} is no concept: it is an input, or is left out."
    return f"To learn it with no labels, add an empty column {quoted(_group(name))}."


def _group(name: str) -> str:
    return name.partition(GROUP_SEPARATOR)[0]
