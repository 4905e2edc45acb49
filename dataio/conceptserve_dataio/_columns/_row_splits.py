"""Gives each row its split, by the rules of the table's task and input."""

from collections.abc import Sequence

from conceptserve_dataio._tables import Column, Table
from conceptserve_runtime._common import Indices
from ._inputs import InputColumn
from ._labels import LabelReader
from ._splits import assign_splits


def row_splits(
    table: Table,
    labels: LabelReader,
    main: InputColumn | None,
    inputs: Sequence[Column],
    *,
    stable: bool = True,
) -> Indices:
    """Returns the splits that training uses, which a check and its notices must agree with."""
    label, names = table.require("label", ""), main.names(table) if main else ()
    return assign_splits(
        table, label, inputs, stable=stable, by_class=labels.has_one_class, input_names=names
    )
