"""A stored case's features and concepts, as the cells of a data folder's table."""

import math
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from conceptserve_cli._common import number_cell
from conceptserve_runtime._bundle import GROUP_SEPARATOR, Schema
from conceptserve_runtime._inputs import FeatureValue, RowInput


def concept_cells(schema: Schema, stated: Mapping[str, float | str]) -> dict[str, str]:
    """Returns a cell for every concept or exclusive group: empty unless the expert was sure."""
    cells = {}
    for group in schema.groups:
        prefix = group.name + GROUP_SEPARATOR
        if group.name in schema.measured:
            amount = stated.get(group.name, "")
            cells[group.name] = "" if isinstance(amount, str) else number_cell(amount)
        elif group.exclusive and all(name.startswith(prefix) for name in group.concepts):
            present = (name for name in group.concepts if stated.get(name) == 1)
            cells[group.name] = next(present, "").removeprefix(prefix)
        else:
            words: dict[object, str] = {1: "yes", 0: "no"}
            cells |= {name: words.get(stated.get(name), "") for name in group.concepts}
    return cells


class FeatureTable:
    """Rows of features as the model read them, however their callers spelt them."""

    def __init__(self) -> None:
        self._rows: list[dict[str, float]] = []

    def add(self, names: tuple[str, ...], features: Iterable[tuple[str, FeatureValue]]) -> None:
        """Adds a row of a model with these feature names."""
        self._rows.append(dict(zip(names, _reader(names).row(features).tolist(), strict=True)))

    def cells(self) -> list[dict[str, str]]:
        """Returns each row's cells. Categories that were one-hot become one column again."""
        grouped = [_by_column(row) for row in self._rows]
        split = {c for row in grouped for c, values in row.items() if not _is_category(values)}
        return [
            {
                name: cell
                for column, values in row.items()
                for name, cell in (_numbers if column in split else _category)(values).items()
            }
            for row in grouped
        ]


@cache
def _reader(names: tuple[str, ...]) -> RowInput:
    return RowInput(names, allow_missing=True)


def _by_column(row: dict[str, float]) -> dict[str, dict[str, float]]:
    columns: dict[str, dict[str, float]] = {}
    for name, value in row.items():
        columns.setdefault(name.partition(GROUP_SEPARATOR)[0], {})[name] = value
    return columns


def _is_category(values: dict[str, float]) -> bool:
    is_one_hot = sorted(values.values()) == [0] * (len(values) - 1) + [1]
    has_members = all(GROUP_SEPARATOR in name for name in values)
    return has_members and (is_one_hot or all(map(math.isnan, values.values())))


def _category(values: dict[str, float]) -> dict[str, str]:
    column = next(iter(values)).partition(GROUP_SEPARATOR)[0]
    chosen = next((name for name, value in values.items() if value == 1), "")
    return {column: chosen.partition(GROUP_SEPARATOR)[2]}


def _numbers(values: dict[str, float]) -> dict[str, str]:
    return {n: "" if math.isnan(v) else number_cell(np.float32(v)) for n, v in values.items()}
