"""Writes the answers of `conceptserve predict --out` as a CSV or Parquet file."""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from conceptserve import ModelInfo
from conceptserve_cli._common import Case
from conceptserve_dataio._tables import csv_bytes, parquet_bytes, require_parquet
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import InvalidInputError, replace_file, track
from conceptserve_runtime._frames import (
    answer_columns,
    answer_record,
    columns_of,
    error_record,
    with_kept,
)
from ._answers import Result


class AnswerTable:
    """Collects one row for each input. Its file is checked first, before any time is spent."""

    def __init__(self, path: Path, model: Manifest | ModelInfo, cases: Sequence[Case]) -> None:
        self._path, self._is_parquet = path, path.suffix.lower() == ".parquet"
        self._kinds = answer_columns(model)
        self._cases = cases
        self._records: list[dict[str, Any]] = []
        if self._is_parquet:
            require_parquet()
        sources = {case.file for case in cases if case.file}
        if path.exists() and any(Path(s).exists() and path.samefile(s) for s in sources):
            raise InvalidInputError(
                f"{path} is one of the inputs, so it is left alone. Choose another --out.",
                reason="OUTPUT_EXISTS",
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise InvalidInputError(f"{path} cannot be written: {error.strerror}.") from None

    def fill(self, results: Iterable[tuple[Case, Result]]) -> Iterator[tuple[Case, Result]]:
        """Passes the results on, with progress, and then writes them."""
        try:
            for case, result in track(results, "Predicting", len(self._cases)):
                self._records.append(_record(result))
                yield case, result
        except KeyboardInterrupt:
            # Under another name: half a table must not pass for the whole, or replace one.
            self._write(self._path.with_stem(f"{self._path.stem}-unfinished"))
            raise
        if all(case.error and case.row is None for case in self._cases):
            print(f"No input could be read, so {self._path} was not written.", file=sys.stderr)
        else:
            self._write(self._path)

    def _write(self, path: Path) -> None:
        columns = self._columns()
        if self._is_parquet:
            content = parquet_bytes(columns, self._kinds)
        else:
            rows = (map(_csv_cell, row) for row in zip(*columns.values(), strict=True))
            content = csv_bytes([list(columns), *map(list, rows)])
            # Without the mark, Excel garbles every letter that is not ASCII.
            content = content if content.isascii() else "\ufeff".encode() + content
        replace_file(path, content)
        failed = sum("error" in record for record in self._records)
        referred = sum(record["refer"] for record in self._records) - failed
        failures = f", and {failed:,} failed (see the column `error`)" if failed else ""
        summary = f"Wrote {len(self._records):,} row(s) to {path}: {referred:,} referred{failures}."
        print(summary, file=sys.stderr)

    def _columns(self) -> dict[str, list[Any]]:
        """The inputs' own columns, where each input came from, and the answers."""
        cases, records = self._cases[: len(self._records)], self._records
        origin: dict[str, list[Any]] = {
            "file": [case.file and typer.format_filename(case.file) for case in cases]
        }
        if any(case.row for case in cases):
            origin["row"] = [case.row for case in cases]
        answered = columns_of(self._kinds, records)
        kept = with_kept((name for case in cases for name in case.kept), [*origin, *answered])
        return {
            **{new: [case.kept.get(name) for case in cases] for name, new in kept.items()},
            **origin,
            **{name: [record.get(name) for record in records] for name in answered},
        }


def _record(result: Result) -> dict[str, Any]:
    if isinstance(result, Exception):
        return error_record(typer.format_filename(result.message))
    version = getattr(result, "version", "")
    return answer_record(result) | ({"version": version} if version else {})


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else value
