"""Columns of paths and frames: which file a row means, and a picture's range."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from conceptserve_dataio._tables import Column
from conceptserve_runtime._bundle import SampleRange
from conceptserve_runtime._common import InvalidInputError, quoted, read_file, usable_cpus
from conceptserve_runtime._inputs import SIGNATURE_BYTES, may_be_deep, measure_image

_T = TypeVar("_T")
_MOST_FOLDERS = 50
_MOST_THREADS = 8


def map_in_threads(read: Callable[[Any], _T], items: Iterable[object]) -> Generator[_T, None, None]:
    """Applies `read` to the items in order, in as many threads as suit decoding pictures."""
    with ThreadPoolExecutor(min(usable_cpus(), _MOST_THREADS)) as pool:
        yield from pool.map(read, items)


def measure_picture(path: Path, frame: int | None) -> SampleRange | None:
    """Measures the range of a file's samples, if they have more than 8 bits."""
    return _decode(path, partial(measure_image, frame=frame))


def may_be_deep_file(path: Path) -> bool:
    """Whether a file's first bytes allow more than 8 bits a sample. False if it is unreadable."""
    try:
        with path.open("rb", buffering=0) as file:
            return may_be_deep(file.read(SIGNATURE_BYTES))
    except OSError:
        return False


def _decode(path: Path, decode: Callable[[bytes], _T]) -> _T:
    content = read_file(path)
    try:
        return decode(content)
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}", reason=error.reason) from None


def check_paths(column: Column, noun: str) -> None:
    """Refuses a cell that cannot be the path of `noun`, such as "an image"."""
    column.require_filled(f"Every row needs {noun}.")
    for value in column.values:
        if "\0" in value:
            raise column.cell_error(value, f"{quoted(value)} is no path.", "INVALID_PATH")


def locate(column: Column) -> list[Path]:
    """The file of each of the column's values, found as Windows would find it."""
    resolver = _PathResolver(column.source.parent)
    stated = [value.replace("\\", "/") for value in column.values]
    moved = {text: found for text in stated if (found := resolver.relocate(text))}
    # C:/ill/1.png and C:/well/1.png cannot both be the 1.png of this folder.
    claims = Counter(moved.values())
    moved = {text: found for text, found in moved.items() if claims[found] == 1}
    return [resolver.folder / (moved.get(text) or resolver.match(text) or text) for text in stated]


def is_frame(text: str) -> bool:
    """Whether `text` is a frame's number."""
    return text.isdecimal() and len(text) < 10


def frames(column: Column) -> tuple[int | None, ...]:
    """Each row's frame, counted from 0."""
    for value in column.known:
        if not is_frame(value):
            problem = f"{quoted(value)} is not a frame, which is 0, 1, 2 and so on, or empty."
            raise column.cell_error(value, problem, "INVALID_FRAME")
    by_value = [int(value) if value else None for value in column.values]
    return tuple(by_value[code] for code in column.codes.tolist())


class _PathResolver:
    """Finds files by inexact paths. It lists each folder once, which is far quicker than asking."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names = cache(self._list)
        self._names_by_key = cache(self._index)

    def match(self, relative: str) -> str | None:
        """Finds the file that differs at most in letter case and in how accents are stored."""
        parent, _, name = relative.rpartition("/")
        if relative.startswith("/") or relative.count("/") > _MOST_FOLDERS:
            return None
        if name in self._names(parent):
            return relative
        parent = parent and (self.match(parent) or parent)
        alike = self._names_by_key(parent).get(_key(name), ())
        if len(alike) != 1:
            return None
        return f"{parent}/{alike[0]}" if parent else alike[0]

    def relocate(self, text: str) -> str | None:
        """Finds the longest end of another machine's full path that exists in this folder."""
        if not (text[1:3] == ":/" or text.startswith("//")) or os.path.exists(text):  # noqa: PTH110
            return None
        parts = PureWindowsPath(text).parts[1:]
        ends = (self.match("/".join(parts[start:])) for start in range(len(parts)))
        return next(filter(None, ends), None)

    def _list(self, parent: str) -> set[str]:
        try:
            return {entry.name for entry in os.scandir(self.folder / parent)}
        except (OSError, ValueError):
            return set()

    def _index(self, parent: str) -> dict[str, list[str]]:
        by_key = defaultdict(list)
        for name in self._names(parent):
            by_key[_key(name)].append(name)
        return by_key


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
