"""A table of inputs to predict for: no labels, and a bad cell costs only its own row."""

from collections.abc import Collection
from pathlib import Path

from conceptserve_dataio._features import measurements_by_value
from conceptserve_dataio._table_file import read_table
from conceptserve_runtime._schema import GROUP_SEPARATOR


def read_feature_rows(path: Path, names: Collection[str]) -> list[dict[str, float | str]]:
    """Each row's cells in the columns `names`. What is not a number stays text, for the model."""
    table = read_table(path, names)
    columns = {name: column for name in names if (column := table.find(name))}
    categories = {name.partition(GROUP_SEPARATOR)[0] for name in names if GROUP_SEPARATOR in name}
    measured = [column for name, column in columns.items() if name not in categories]
    cells = {}
    for name, column in columns.items():
        by_value: list[float | str] = list(column.values)
        if name not in categories:
            for at, amount in enumerate(measurements_by_value(column, measured)):
                by_value[at] = by_value[at] if amount is None else amount
        cells[name] = [by_value[code] for code in column.codes.tolist()]
    return [{name: cells[name][row] for name in cells} for row in range(len(table))]
