"""Divides a table's rows by any column, to measure a model on each part."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from conceptserve_dataio._tables import Column, Table, name_key
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Indices
from conceptserve_runtime._inputs import is_missing_number
from ._cells import in_order
from ._features import amounts_by_value

_EMPTY = "(empty)"
# Up to this many numbers are codes or grades. More are measurements, and go in bands.
_MOST_CODES = 20
_QUARTILES = (0.25, 0.5, 0.75)
_MOST_DESCRIBING_VALUES = 12
_AGE = re.compile(r"(^|[\W_])age($|[\W_])")
_NOT_DESCRIBING = ("image", "frame", "label", "split", "subject")


class Subgroups(NamedTuple):
    """The subgroups' names, and each row's position among them."""

    names: list[str]
    of_rows: Indices


def subgroups_of(table: Table, name: str) -> Subgroups:
    """Makes a subgroup of each value or band of a column, and one of its empty cells."""
    column = table.require(name, "--by names")
    amounts = dict(zip(column.values, amounts_by_value(column, table.columns), strict=True))
    numbers = {text: amount for text, amount in amounts.items() if amount is not None}
    words = [text for text in column.known if text not in numbers]
    renamed = {"": _EMPTY}
    if numbers and all(map(is_missing_number, words)):
        renamed |= dict.fromkeys(words, _EMPTY)
    bands: list[str] = []
    if len(numbers) > max(_MOST_CODES, len(words)):
        edges = _edges(column.per_row(list(amounts.values()), np.float64))
        bands = _band_names(edges)
        within = np.searchsorted(edges, list(numbers.values()), "right").tolist()
        renamed |= {text: bands[band] for text, band in zip(numbers, within, strict=True)}
    own = in_order([text for text in column.values if text not in renamed])
    positions = {name: at for at, name in enumerate(dict.fromkeys([*bands, *own, _EMPTY]))}
    by_value = [positions[renamed.get(text, text)] for text in column.values]
    return Subgroups(list(positions), column.per_row(by_value, np.int64))


def describing_columns(table: Table, schema: Schema) -> list[str]:
    """The columns that say who a case is: age and categories, or else the concepts."""
    concepts = set(map(table.find, (*schema.concepts, *schema.group_index)))
    fitting = [column for column in table.columns if _describes(column)]
    return [column.name for column in [c for c in fitting if c not in concepts] or fitting]


def _describes(column: Column) -> bool:
    name = name_key(column.name)
    has_few = 1 < len(column.known) <= _MOST_DESCRIBING_VALUES
    return name not in _NOT_DESCRIBING and (has_few or bool(_AGE.search(name)))


def _edges(values: np.ndarray) -> list[float]:
    """The quartiles, in as few digits as keep them apart."""
    known = values[~np.isnan(values)]
    above_least = known[known > known.min()]
    if not len(above_least):
        return [float(known.min())]
    exact = np.unique(np.quantile(known, _QUARTILES, method="lower").clip(above_least.min()))
    shares = (known[:, None] < exact).mean(axis=0)
    for digits in range(2, 16):
        edges = [float(f"{edge:.{digits}g}") for edge in exact]
        moved = np.abs((known[:, None] < edges).mean(axis=0) - shares)
        if len(set(edges)) == len(edges) and moved.max() < 0.05:
            break
    return edges


def _band_names(edges: Sequence[float]) -> list[str]:
    texts = [f"{edge:.15g}" for edge in edges]
    between = [f"{low} to under {high}" for low, high in pairwise(texts)]
    return [f"under {texts[0]}", *between, f"{texts[-1]} and over"]
