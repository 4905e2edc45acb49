"""The concept columns: which the user chose, which concepts they stand for, and their values."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from conceptserve_dataio import _tables
from conceptserve_dataio._tables import DELIMITERS, Column, Table, as_number, name_key, tidy_name
from conceptserve_runtime._bundle import GROUP_SEPARATOR, Schema
from conceptserve_runtime._common import Floats, InvalidInputError, quoted, read_file, suggestion
from ._cells import GAP_SIGNS, MOST_CATEGORIES, is_truth, member_names, one_hot, refuse_id
from ._features import measurements

# Up to this many whole numbers are categories, such as grades 1 to 4.
_MOST_NUMBERED_MEMBERS = 20
# Beside yes and no these stand for a gap, or for a third answer: only the author knows which.
_GAP_WORDS = GAP_SIGNS | {"na", "n/a", "nan", "null", "none", "\N{EN DASH}", "\N{EM DASH}"}
_TO_MEASURED = "If it is a concept that is a number, name it in --measured."

_FILLERS = {"a", "an", "the", "has", "is", "with"}

Choice = Path | Sequence[str] | None
_log = logging.getLogger(__name__)

_HEADERS = {"concept", "concepts", "name", "names", "group", "groups", "column", "columns"}


def choose_columns(
    columns: Sequence[Column], choice: Choice, encoding: str | None
) -> dict[Column, set[str] | None]:
    """The columns that `choice` names, each with the concepts to keep of it, or None for all.

    `choice` holds names of concepts, columns or groups; None takes them all.
    """
    if choice is None:
        return dict.fromkeys(columns)
    members = {
        column: {column.name + GROUP_SEPARATOR + value for value in column.known}
        for column in columns
        if len(column.known) <= MOST_CATEGORIES and not all(map(is_truth, column.known))
    }
    offered = {name for column in columns for name in (column.name, _group(column.name))}
    chosen = set(chosen_names(choice, offered.union(*members.values()), encoding))
    kept: dict[Column, set[str] | None] = {}
    for column in columns:
        if not chosen.isdisjoint({column.name, _group(column.name)}):
            kept[column] = None
        elif some := chosen.intersection(members.get(column, ())):
            kept[column] = some
    return kept


def infer_concepts(
    chosen: Mapping[Column, set[str] | None], measured: Collection[Column] = ()
) -> tuple[list[str], list[str]]:
    """Returns the concepts of the chosen columns, in order, and the exclusive groups' names."""
    concepts: list[str] = []
    exclusive: list[str] = []
    for column, some in chosen.items():
        if column in measured:
            concepts.append(column.name)
            continue
        names = concepts_of(column)
        kept = [name for name in names if some is None or name in some]
        concepts += kept
        # With some members left out, a row may have none of the rest.
        if kept == names and names != [column.name]:
            exclusive.append(column.name)
    return concepts, exclusive


def has_concepts(table: Table, schema: Schema) -> bool:
    """Whether the table has a column for any of the schema's concepts or groups."""
    has_own = any(map(table.find, (*schema.concepts, *schema.group_index)))
    phrases = [name for name, origin in schema.origins.items() if origin == "phrase"]
    return has_own or bool(phrases and _by_words(table).keys() & map(_words, phrases))


def read_concepts(table: Table, schema: Schema) -> Floats:
    """Reads the concepts [N, K] in the schema's order, with NaN where a cell is empty."""
    # By column, as it is filled: across the rows of a large table, every write misses the cache.
    values = np.empty((len(table), len(schema.concepts)), dtype=np.float32, order="F")
    by_words = _by_words(table) if "phrase" in schema.origins.values() else {}
    for group, positions in zip(schema.groups, schema.group_columns, strict=True):
        prefix = group.name + GROUP_SEPARATOR
        has_own_columns = table.find(group.concepts[0]) or not group.concepts[0].startswith(prefix)
        of_rules = schema.origins.get(group.concepts[0]) == "rules"
        if of_rules and not any(map(table.find, (group.name, *group.concepts))):
            values[:, positions] = np.nan
        elif group.concepts[0] in schema._unsupervised and not of_rules:
            for concept, position in zip(group.concepts, positions, strict=True):
                values[:, position] = _any_labels(table, concept, by_words)
        elif group.name in schema.measured:
            column = table.require(group.name, "is one of the model's measured concepts")
            values[:, positions] = measurements(column, table.columns)[:, None]
        elif has_own_columns or not (group.exclusive or table.find(group.name)):
            for concept, position in zip(group.concepts, positions, strict=True):
                column = table.require(concept, "is one of the model's concepts")
                _require_truths(column)
                values[:, position] = column.per_row([*map(as_number, column.values)], np.float32)
        else:
            column = table.require(group.name, "is one of the model's concept groups")
            members = [concept.removeprefix(prefix) for concept in group.concepts]
            if group.exclusive:
                _require_members(column, members)
            values[:, positions] = one_hot(column, members)
    return values


def _any_labels(table: Table, concept: str, by_words: Mapping[frozenset[str], str]) -> Floats:
    """Reads the labels of a concept that needs none. They are NaN if the table has none."""
    name = concept if table.find(concept) else by_words.get(_words(concept), concept)
    group, _, member = name.partition(GROUP_SEPARATOR)
    if (column := table.find(name)) and any(map(is_truth, column.known)):
        _require_truths(column)
        return column.per_row([*map(as_number, column.values)], np.float32)
    if member and (column := table.find(group)) and member in column.known:
        return one_hot(column, [member])[:, 0]
    return np.full(len(table), np.nan, np.float32)


def _by_words(table: Table) -> dict[frozenset[str], str]:
    """The table's concepts by their words, so that "a brown wing" finds `has_wing::brown`."""
    found = defaultdict(list)
    for name in possible_concepts(table.columns):
        found[_words(name)].append(name)
    return {words: names[0] for words, names in found.items() if words and len(names) == 1}


def possible_concepts(columns: Iterable[Column]) -> list[str]:
    """The concepts of those columns that can be read as concepts."""
    names = []
    for column in columns:
        with suppress(InvalidInputError):
            names += concepts_of(column)
    return names


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W_]+", name.casefold())) - _FILLERS


def _group(name: str) -> str:
    return name.partition(GROUP_SEPARATOR)[0]


def concepts_of(column: Column) -> list[str]:
    """The one concept that a column is, or the members of its exclusive group."""
    advice = f"Leave it out with --ignore {quoted(column.name)}."
    if not column.known:
        raise column.error(f"every cell is empty. {advice}", "EMPTY_COLUMN")
    answers = [v for v in column.known if v.casefold() not in _GAP_WORDS and v[0] != "#"]
    is_binary = all(map(is_truth, answers)) and len({*map(as_number, answers)}) == 2
    if is_binary or GROUP_SEPARATOR in column.name or all(map(is_truth, column.known)):
        _require_truths(column)
        return [column.name]
    amounts = [amount for text in column.known if (amount := as_number(text)) is not None]
    all_numbers = len(amounts) == len(column.known)
    if not all_numbers or all(amount.is_integer() for amount in amounts):
        refuse_id(column, f"{advice} {_TO_MEASURED}" if amounts else advice)
        if not all_numbers or len(amounts) <= _MOST_NUMBERED_MEMBERS:
            return member_names(column)
    raise column.error(
        f"it holds measurements. {_TO_MEASURED} If it is an input of the model, name it in "
        f"--features. {advice}",
        "GRADED_CONCEPT",
    )


def _require_truths(column: Column) -> None:
    for value in column.known:
        if not is_truth(value):
            problem = f"{quoted(value)} is not 0, 1, yes or no. Leave the cell empty if unknown."
            raise column.cell_error(value, problem, "INVALID_CONCEPT_VALUE")


def _require_members(column: Column, members: Sequence[str]) -> None:
    for value in column.known:
        if value not in members:
            hint = suggestion(value, members, f"Its members are {quoted(members, limit=400)}.")
            problem = f"the model's group has no member {quoted(value)}. {hint}"
            raise column.cell_error(value, problem, "UNKNOWN_GROUP_MEMBER")


def chosen_names(
    choice: Path | Sequence[str], offered: Iterable[str], encoding: str | None
) -> list[str]:
    """Reads the chosen names from a list or a file, and spells each as `offered` does."""
    known = _NameIndex(offered)
    if not isinstance(choice, str | Path):
        return [known.require(name, "") for name in choice if name.strip()]

    path = Path(choice)
    rows = _rows(path, known, encoding)
    if not rows:
        raise InvalidInputError(f"{path} names no concept.", reason="UNKNOWN_CONCEPT")
    first = next((at for at, (_, cells) in enumerate(rows) if any(map(known.find, cells))), 0)
    if _is_heading(rows[: first + 1], known):
        _log.info("%s: the names start at line %d.", path, rows[first][0])
        rows = rows[first:]
    return [known.require(cell, f"{path}, line {n}: ") for n, cells in rows for cell in cells]


class _NameIndex:
    """The data's names, found in any letter case and spacing."""

    def __init__(self, offered: Iterable[str]) -> None:
        self.names = set(offered)
        self._by_key = {name_key(name): name for name in sorted(self.names)}

    def find(self, name: str) -> str | None:
        """Returns the data's spelling of `name`, or None."""
        return tidy if (tidy := tidy_name(name)) in self.names else self._by_key.get(name_key(name))

    def require(self, name: str, where: str) -> str:
        """Returns the data's spelling of `name`, or raises an error that starts with `where`."""
        if found := self.find(name):
            return found
        raise InvalidInputError(
            f"{where}The data has no concept, column or group {quoted(name.strip())}. "
            + suggestion(name, sorted(self.names), "Check the list of concepts."),
            reason="UNKNOWN_CONCEPT",
            metadata={"concept": name.strip()},
        )


def _rows(path: Path, known: _NameIndex, encoding: str | None) -> list[tuple[int, list[str]]]:
    content = read_file(path)
    if _tables.is_workbook(content):
        rows = list(_tables.workbook_rows(path, content, known.names))
    else:
        lines = enumerate(map(str.strip, _tables.open_text(path, content, encoding)), start=1)
        rows = [
            (n, _split(line, known)) for n, line in lines if known.find(line) or line[:1] != "#"
        ]
    filled = ((number, [cell for cell in cells if cell.strip()]) for number, cells in rows)
    return [(number, cells) for number, cells in filled if cells]


def _split(line: str, known: _NameIndex) -> list[str]:
    if known.find(line) or len(line) > csv.field_size_limit():
        return [line]
    splits = (next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in DELIMITERS)
    return max(splits, key=lambda cells: (sum(bool(known.find(c)) for c in cells), len(cells)))


def _is_heading(rows: list[tuple[int, list[str]]], known: _NameIndex) -> bool:
    """Whether all but the last row are a title or a header, and not names with a slip."""
    if len(rows) < 2:
        return False
    (line, cells), (next_line, _) = rows[-2:]
    if name_key(cells[0]) in _HEADERS:
        return True
    above = [cell for _, cells in rows[:-1] for cell in cells]
    return next_line > line + 1 and not any(suggestion(cell, known.names) for cell in above)
