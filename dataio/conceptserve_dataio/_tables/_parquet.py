"""Reads and writes Parquet, with the `tables` extra."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from conceptserve_runtime._frames import require_tables
from ._table import malformed

PARQUET_SIGNATURE = b"PAR1"


def require_parquet() -> Any:
    """Returns `pyarrow.parquet`, or says how to install it."""
    return require_tables("pyarrow.parquet", "Parquet")


def parquet_rows(path: Path, content: bytes) -> list[dict[str, Any]]:
    """Each row's values by name, with None for a gap."""
    parquet = require_parquet()
    import pyarrow

    try:
        rows: list[dict[str, Any]] = parquet.ParquetFile(io.BytesIO(content)).read().to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise malformed(path, f"it is damaged, or no Parquet file ({error}).") from None
    return rows


def parquet_bytes(columns: Mapping[str, Sequence[object]], kinds: Mapping[str, type]) -> bytes:
    """Writes a Parquet file. A column that is not in `kinds` takes the type of its cells."""
    parquet = require_parquet()
    import pyarrow

    types = {str: pyarrow.string(), float: pyarrow.float64(), bool: pyarrow.bool_()}

    def array(name: str, cells: Sequence[object]) -> Any:
        try:
            return pyarrow.array(cells, types[kinds[name]] if name in kinds else None)
        except (pyarrow.ArrowException, OverflowError):  # JSON can mix the ids 7 and "A7".
            return pyarrow.array([None if cell is None else str(cell) for cell in cells])

    table = pyarrow.table({name: array(name, cells) for name, cells in columns.items()})
    parquet.write_table(table, file := io.BytesIO())
    return file.getvalue()
