"""Lists every problem of a data folder at once: in its columns, its splits and its inputs."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from conceptserve_dataio import _columns
from conceptserve_dataio._columns import (
    MOST_CATEGORIES,
    SPLITS,
    TRAIN,
    Choice,
    InputColumn,
    LabelReader,
    Source,
    is_truth,
    texts_of,
)
from conceptserve_dataio._datasets import (
    Way,
    infer_data,
    read_labels_table,
    sort_columns,
    ways_to_train,
)
from conceptserve_dataio._tables import Column, Table, as_number, name_key
from conceptserve_runtime._common import ConceptError, InvalidInputError, quoted, track

_MOST_ROWS_SHOWN = 12
# Past this many different faults in a column, the column itself is the problem.
_MOST_FAULTS = 100
# A slip of the keyboard is this much rarer than the word that was meant.
_RARER = 3
#: Each row's position in `SPLITS`, or None where that cannot be told.
Splits = list[int | None]


@dataclass(frozen=True)
class Problem:
    """One problem. `message` is for people, the rest for programs; rows count as in Excel."""

    reason: str
    message: str
    column: str | None = None
    rows: tuple[int, ...] = ()

    @classmethod
    def of(cls, error: ConceptError, rows: Iterable[int] = ()) -> "Problem":
        """Converts the error that reading would raise at the first of `rows`."""
        stated = [int(error.metadata["row"])] if "row" in error.metadata else []
        numbers = tuple(map(int, rows)) or tuple(stated)
        others = f" Also {list_rows(numbers[1:])}." if numbers[1:] else ""
        return cls(error.reason, error.message + others, error.metadata.get("column"), numbers)


class Checked(NamedTuple):
    """What a check found."""

    rows: int
    problems: list[Problem]
    #: How the data can get its concepts.
    ways: list[Way]


def list_rows(rows: Iterable[int]) -> str:
    """Formats row numbers, as in "row 3" or "rows 3, 8 and 20 more"."""
    numbers = list(map(str, rows))
    more = len(numbers) - _MOST_ROWS_SHOWN
    listed = ", ".join(numbers[:_MOST_ROWS_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return f"rows {listed}" if len(numbers) > 1 else f"row {listed}"


def check_data(
    folder: Path,
    *,
    input: str | None = None,
    concepts: Choice = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    encoding: str | None = None,
    task: str = "class",
    grades: Sequence[str] = (),
    measured: Sequence[str] = (),
) -> Checked:
    """Checks a data folder. The options are those of `read_data`."""
    problems: list[Problem] = []
    labels = _columns.label_reader(task, grades)
    try:
        table = read_labels_table(folder, encoding, lambda e: problems.append(Problem.of(e)))
    except InvalidInputError as error:
        return Checked(0, [*problems, Problem.of(error)], [])
    main = _columns.choose_input(table, input, bool(features), ignore)
    problems += check_reserved_columns(table, labels, main)
    try:
        inputs, candidates = sort_columns(table, main, features, ignore)
        chosen = _columns.choose_columns(candidates, concepts, encoding)
        numbers = _columns.measured_columns(table, candidates, measured)
    except InvalidInputError as error:
        inputs, chosen, numbers = [], {}, []
        problems.append(Problem.of(error))
    problems += check_columns(inputs, [c for c in chosen if c not in numbers])
    for column in numbers:
        problems += _refused_cells(column, lambda c: _columns.measurements(c, table.columns))
    splits = splits_by_row(table, main, inputs, labels)
    problems += check_splits(table, splits, labels)
    if main and table.find(main.name):
        problems += check_inputs(table, main, splits, has_row=bool(features))
    if not problems:
        try:  # Whatever passes here must train.
            infer_data(table, labels, main, inputs, chosen, numbers, discover=not chosen)
        except InvalidInputError as error:
            problems.append(Problem.of(error))
    _columns.log_notices(table, inputs, chosen, ignore, labels, numbers, main)
    ways = ways_to_train(table, main, labels.task, [*chosen, *numbers], splits)
    return Checked(len(table), list(dict.fromkeys(problems)), ways)


def check_reserved_columns(
    table: Table, labels: LabelReader, main: InputColumn | None
) -> Iterator[Problem]:
    """Finds each label, split and input's cell that reading would refuse, and similar labels."""
    try:
        label = _columns.label_column(table)
        yield from _refused_cells(label, labels.classes)
        yield from _near_duplicates(label, labels.named_by)
    except InvalidInputError as error:
        yield Problem.of(error)
    for name, read in {"split": _columns.stated_splits, **(main.checks if main else {})}.items():
        if column := table.find(name):
            yield from _refused_cells(column, read)


def check_columns(inputs: Sequence[Column], concepts: Iterable[Column]) -> Iterator[Problem]:
    """Finds each cell that reading would refuse, constant concepts, and similar spellings."""

    def read_input(column: Column) -> None:
        if _columns.infer_feature_names([column]) == [column.name]:
            _columns.measurements(column, inputs)

    for column in inputs:
        yield from _refused_cells(column, read_input)
    for column in concepts:
        yield from _refused_cells(column, _columns.concepts_of)
        if len({as_number(value) if is_truth(value) else value for value in column.known}) == 1:
            always = quoted(column.known[0])
            problem = f"the concept is constant: always {always}. Nothing can learn it."
            yield Problem.of(column.error(problem, "CONSTANT_CONCEPT"))
        if len(column.known) <= MOST_CATEGORIES and not all(map(is_truth, column.known)):
            yield from _near_duplicates(column)


def _refused_cells(column: Column, read: Callable[[Column], object]) -> Iterator[Problem]:
    """Finds every refused value of a column, by reading it again without the last one."""
    for attempt in range(_MOST_FAULTS):
        try:
            read(column)
        except InvalidInputError as error:
            if "row" not in error.metadata:
                yield from [] if attempt else [Problem.of(error)]
                return
            at = (column.row_numbers == int(error.metadata["row"])).argmax()
            value = column.values[column.codes[at]]
            yield Problem.of(error, column.rows_with(value))
            column = column.without(value)
            if column.values and error.reason not in ("GRADED_TARGET", "MULTI_LABEL_TARGET"):
                continue
        return


def _near_duplicates(
    column: Column, named_by: Callable[[str], list[str]] = lambda cell: [cell]
) -> Iterator[Problem]:
    cells = defaultdict(list)
    for value in column.known:
        for name in named_by(value):
            cells[name].append(value)
    if len(cells) > 4 * MOST_CATEGORIES:
        return
    letters = {name: re.sub(r"[\s_.'-]+", "", name.casefold()) for name in cells}
    counts = {name: column.count(values) for name, values in cells.items()}
    for rarer, other in combinations(sorted(cells, key=counts.__getitem__), 2):
        same = letters[rarer] == letters[other] and as_number(rarer) is None
        is_rare = counts[rarer] * _RARER <= counts[other] or counts[rarer] == 1
        if not (same or (is_rare and _is_typo(letters[rarer], letters[other]))):
            continue
        if len(rarer) > 2 and name_key(rarer) != name_key(other):  # Reading refuses the rest.
            rows = tuple(sorted(int(n) for cell in cells[rarer] for n in column.rows_with(cell)))
            problem = (
                f"{quoted(rarer)} ({list_rows(rows)}) looks like a spelling of {quoted(other)}."
            )
            error = column.error(problem, "SIMILAR_SPELLING")
            yield Problem(error.reason, error.message, column.name, rows)


def _is_typo(one: str, other: str) -> bool:
    """Whether two words are about a letter apart. "grade 1" and "grade 2" are no typo."""
    if abs(len(one) - len(other)) > 1 or re.findall(r"\d", one) != re.findall(r"\d", other):
        return False
    common = sum(m.size for m in difflib.SequenceMatcher(None, one, other).get_matching_blocks())
    return common >= max(3, len(one) - 1, len(other) - 1)


def splits_by_row(
    table: Table, main: InputColumn | None, inputs: Sequence[Column], labels: LabelReader
) -> Splits:
    """Returns the splits that training would use or, if it would refuse, the stated ones."""
    try:
        return list(_columns.row_splits(table, labels, main, inputs).tolist())
    except InvalidInputError:
        stated = texts_of(table.find("split")) or [""] * len(table)
        return [_columns.SPLIT_SPELLINGS.get(text.casefold()) for text in stated]


def check_splits(table: Table, splits: Splits, labels: LabelReader) -> Iterator[Problem]:
    """Finds subjects in two splits, and classes that training never sees."""
    if subject := table.find("subject"):
        for name, positions in positions_by(texts_of(subject)).items():
            if where := describe_splits(table, positions, splits):
                message = f"The subject {quoted(name)} is in more than one split: {where}."
                numbers = row_numbers(table, positions)
                yield Problem("SUBJECT_IN_TWO_SPLITS", message, subject.name, numbers)
    if label := table.find("label"):
        by_class: dict[str, list[int]] = defaultdict(list)
        for cell, positions in positions_by(texts_of(label)).items():
            for name in labels.named_by(str(cell)):
                by_class[name] += positions
        for name, positions in by_class.items():
            if {splits[at] for at in positions}.isdisjoint({TRAIN, None}):
                numbers = row_numbers(table, sorted(positions))
                message = (
                    f"The class {quoted(name)} is absent from training ({list_rows(numbers)})."
                )
                yield Problem("CLASS_NOT_IN_TRAINING", message, label.name, numbers)


def positions_by(keys: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    """Groups positions by their key, leaving out empty keys."""
    positions = defaultdict(list)
    for at, key in enumerate(keys):
        if key:
            positions[key].append(at)
    return positions


def describe_splits(table: Table, positions: list[int], splits: Splits) -> str:
    """Says which of these rows are in which split, or nothing if they are all in one."""
    used = sorted({split for at in positions if (split := splits[at]) is not None})
    if len(used) < 2:
        return ""
    members = {split: [at for at in positions if splits[at] == split] for split in used}
    return ", ".join(f"{SPLITS[s]} ({list_rows(row_numbers(table, members[s]))})" for s in used)


def row_numbers(table: Table, positions: list[int]) -> tuple[int, ...]:
    """Converts positions to row numbers, as a spreadsheet shows them."""
    return tuple(table.columns[0].row_numbers[positions].tolist())


def check_inputs(
    table: Table, main: InputColumn, splits: Splits, *, has_row: bool
) -> Iterator[Problem]:
    """Finds unreadable inputs, and those in two splits or classes, also under two names."""
    column, sources = main.column(table), main.found(table)
    names, distinct = texts_of(column), positions_by(sources)
    readable = list(filter(None, dict.fromkeys(sources)))
    examined = _columns.map_in_threads(partial(_examine, main.examiner(readable)), readable)
    title = f"{main.name.title()}s"
    outcomes = dict(zip(distinct, track(examined, title, len(distinct)), strict=True))

    identities: dict[Hashable, Hashable] = {}
    for source, outcome in outcomes.items():
        identities[source] = source if isinstance(outcome, ConceptError) else outcome
        if isinstance(outcome, ConceptError):
            numbers = row_numbers(table, distinct[source])
            message = f"{table.source}, {list_rows(numbers)}: {outcome.message}"
            yield Problem(outcome.reason, message, column.name, numbers)

    # Beside another row, the same input may well have another label.
    labels, kind = [] if has_row else texts_of(table.find("label")), main.name
    for positions in positions_by(map(identities.get, sources)).values():
        same = " and ".join(dict.fromkeys(quoted(names[at], limit=200) for at in positions))
        numbers = row_numbers(table, positions)
        if where := describe_splits(table, positions, splits):
            message = f"One {kind}, {same}, is in more than one split: {where}."
            yield Problem(f"{kind.upper()}_IN_TWO_SPLITS", message, column.name, numbers)
        if labels and len(classes := sorted({labels[at] for at in positions} - {""})) > 1:
            message = (
                f"One {kind}, {same}, has the labels {quoted(classes)} ({list_rows(numbers)})."
            )
            yield Problem(f"{kind.upper()}_WITH_TWO_LABELS", message, column.name, numbers)


def _examine(examiner: Callable[[Source], Hashable], source: Source) -> Hashable | ConceptError:
    try:
        return examiner(source)
    except ConceptError as error:
        return error.with_traceback(None)  # Or each would keep its file in memory.
