"""Reads `class_concepts.csv`, which gives concepts for whole classes, into the rows' table."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from conceptserve_dataio._columns import texts_of
from conceptserve_dataio._tables import Column, Table, name_key, read_table, table_files
from conceptserve_runtime._common import quoted, suggestion

_log = logging.getLogger(__name__)
_CLASS_COLUMNS = ("label", "class")


def class_concepts_file(folder: Path) -> Path | None:
    """The folder's table of concepts by class, if it has one."""
    return next(iter(table_files(folder, "class_concepts")), None)


def with_class_concepts(table: Table, folder: Path, encoding: str | None) -> Table:
    """Gives each row its class's concepts, except where that class has rows with their own."""
    path, label = class_concepts_file(folder), table.find("label")
    if not path or not label:
        return table
    by_class = read_table(path, _CLASS_COLUMNS, None, encoding)
    names = by_class.find("class") if not by_class.find("label") else None
    names = names or by_class.require("label", "holds each row's class")
    source_rows = _rows_of_classes(names, label)
    columns = list(table.columns)
    for given in by_class.columns:
        if given is names:
            continue
        cells = np.array([*texts_of(given), ""], object)[source_rows]
        if own := table.find(given.name):
            texts = np.array(texts_of(own), object)
            has_own = np.isin(label.codes, label.codes[texts != ""])
            columns[columns.index(own)] = _holding(own, np.where(has_own, texts, cells))
        else:
            spread = replace(given, row_numbers=given.row_numbers[source_rows])
            columns.append(_holding(spread, cells))
    return Table(table.source, columns, as_written=table)


def _rows_of_classes(names: Column, label: Column) -> np.ndarray:
    """For each sample, its class's position among `names`; -1 if it is not there."""
    names.require_filled("Name the class.")
    position_of: dict[str, int] = {}
    # Two classes may differ only in case, as the genotypes "Aa" and "aa" do.
    keys = {name_key(value) for value in label.values}
    key = name_key if len(keys) == len(label.values) else str
    for position, name in enumerate(texts_of(names)):
        if position_of.setdefault(key(name), position) != position:
            row = str(names.row_numbers[position])
            raise names.error(f"{quoted(name)} has an earlier row too.", "DUPLICATE_CLASS", row)
    if absent := [value for value in label.known if key(value) not in position_of]:
        for name in names.values:
            if key(name) not in map(key, label.values):
                hint = suggestion(name, absent, f"Those with no row here are {quoted(absent)}.")
                problem = f"the data has no class {quoted(name)}. {hint}"
                raise names.cell_error(name, problem, "UNKNOWN_CLASS")
        _log.warning("%s has no row for %s.", names.source, quoted(absent))
    return label.per_row([position_of.get(key(value), -1) for value in label.values], np.int64)


def _holding(column: Column, cells: np.ndarray) -> Column:
    code_of = {text: code for code, text in enumerate(dict.fromkeys(cells))}
    codes = np.array([code_of[text] for text in cells], np.min_scalar_type(len(code_of)))
    return replace(column, values=list(code_of), codes=codes)
