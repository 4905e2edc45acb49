"""The concepts that a user chose: a list, or a file as an editor or a spreadsheet saves it."""

import csv
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from conceptserve_dataio._tables import (
    DELIMITERS,
    is_workbook,
    name_key,
    open_text,
    tidy_name,
    workbook_rows,
)
from conceptserve_runtime._common import InvalidInputError, quoted, read_file, suggestion

_log = logging.getLogger(__name__)

_HEADERS = {"concept", "concepts", "name", "names", "group", "groups", "column", "columns"}


def chosen_names(
    choice: Path | Sequence[str], offered: Iterable[str], encoding: str | None
) -> list[str]:
    """Each name of `choice` as it is spelt in `offered`."""
    known = _Known(offered)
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


class _Known:
    def __init__(self, offered: Iterable[str]) -> None:
        self.names = set(offered)
        self._by_key = {name_key(name): name for name in sorted(self.names)}

    def find(self, name: str) -> str | None:
        return tidy if (tidy := tidy_name(name)) in self.names else self._by_key.get(name_key(name))

    def require(self, name: str, where: str) -> str:
        if found := self.find(name):
            return found
        raise InvalidInputError(
            f"{where}The data has no concept, column or group {quoted(name.strip())}. "
            + suggestion(name, sorted(self.names), "Check the list of concepts."),
            reason="UNKNOWN_CONCEPT",
            metadata={"concept": name.strip()},
        )


def _rows(path: Path, known: _Known, encoding: str | None) -> list[tuple[int, list[str]]]:
    content = read_file(path)
    if is_workbook(content):
        rows = list(workbook_rows(path, content, known.names))
    else:
        lines = enumerate(map(str.strip, open_text(path, content, encoding)), start=1)
        rows = [
            (n, _split(line, known)) for n, line in lines if known.find(line) or line[:1] != "#"
        ]
    filled = ((number, [cell for cell in cells if cell.strip()]) for number, cells in rows)
    return [(number, cells) for number, cells in filled if cells]


def _split(line: str, known: _Known) -> list[str]:
    if known.find(line) or len(line) > csv.field_size_limit():
        return [line]
    splits = (next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in DELIMITERS)
    return max(splits, key=lambda cells: (sum(bool(known.find(c)) for c in cells), len(cells)))


def _is_heading(rows: list[tuple[int, list[str]]], known: _Known) -> bool:
    """Whether all but the last row are a title or a header, and not names with a slip."""
    if len(rows) < 2:
        return False
    (line, cells), (next_line, _) = rows[-2:]
    if name_key(cells[0]) in _HEADERS:
        return True
    above = [cell for _, cells in rows[:-1] for cell in cells]
    return next_line > line + 1 and not any(suggestion(cell, known.names) for cell in above)
