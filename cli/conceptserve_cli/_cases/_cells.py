"""A stored case's picture, features and concepts, as a data folder holds them."""

import hashlib
import io
import math
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from conceptserve_dataio._tables import is_ambiguous
from conceptserve_runtime._bundle import GROUP_SEPARATOR, Schema
from conceptserve_runtime._inputs import FeatureValue, RawPixels, RowInput

# For people and their viewers: conceptserve tells a format by its content. Each is at an offset.
_SUFFIXES = (
    (128, b"DICM", ".dcm"),
    (0, b"\xff\xd8", ".jpg"),
    (0, b"\x89PNG", ".png"),
    (0, b"II", ".tif"),
    (0, b"MM", ".tif"),
    (0, b"BM", ".bmp"),
    (0, b"GIF", ".gif"),
    (8, b"WEBP", ".webp"),
    (4, b"ftypavi", ".avif"),
    (4, b"ftyp", ".heic"),
)


def save_picture(image: bytes | RawPixels, folder: Path) -> str:
    """Writes a file as it came, or pixels without loss. Returns its path within the folder."""
    content = _encoded(image) if isinstance(image, RawPixels) else image
    suffix = next((s for at, start, s in _SUFFIXES if content.startswith(start, at)), ".img")
    name = f"images/{hashlib.sha256(content).hexdigest()[:32]}{suffix}"
    (folder / "images").mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    return name


def _encoded(pixels: RawPixels) -> bytes:
    array, file = pixels.array(), io.BytesIO()
    array = array[..., 0] if pixels.channels == 1 else array
    if array.dtype == np.uint8:
        Image.fromarray(array).save(file, "PNG")
    else:
        tifffile.imwrite(file, array, photometric="rgb" if pixels.channels > 1 else "minisblack")
    return file.getvalue()


def concept_cells(schema: Schema, stated: Mapping[str, float | str]) -> dict[str, str]:
    """Returns a cell for every concept or exclusive group: empty unless the expert was sure."""
    cells = {}
    for group in schema.groups:
        prefix = group.name + GROUP_SEPARATOR
        if group.exclusive and all(name.startswith(prefix) for name in group.concepts):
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
    cells = {}
    for name, value in values.items():
        text = "" if math.isnan(value) else np.format_float_positional(np.float32(value), trim="-")
        # 1.234 could be read as a thousand and more.
        cells[name] = f"{text}0" if is_ambiguous(text) else text
    return cells
