"""A user's own torch Datasets, checked and brought to the form of the encoder's input."""

import hashlib
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from conceptserve_dataio._columns import may_be_deep_file, measure_picture
from conceptserve_runtime._bundle import Preprocessing, SampleRange, Schema
from conceptserve_runtime._common import Inputs, InvalidInputError, Pixels, quoted, read_file
from conceptserve_runtime._decision import Task, task_of
from conceptserve_runtime._inputs import measure_image, measure_pixels, read_image, read_pixels
from ._samples import Samples

_Items = Dataset[Any] | Sequence[Any]
_REREAD = 32


@dataclass(frozen=True, kw_only=True)
class Datasets:
    """Your own training data, as torch Datasets or sequences of `(input, concepts, label)`.

    An image is a path, bytes, a PIL image, a uint8, uint16 or int16 array, or a float tensor in
    [0, 1] as `ToTensor` gives it. Normalise inside your module, so that the served model does too.
    A table row is a vector, NaN where a value is missing.
    `concepts` follows `schema.concepts`, NaN where unknown. `label` is an index or a name; or a
    number; or for multi-label a list of names, or a vector with 1 for each class that applies.
    For a number or measured concepts, take the `schema` from `read_data`, which fits their scales.

    Attributes:
        schema: The classes, concepts and groups.
        train: The items to learn from.
        val: The items for early stopping, calibration and the guard.
        feature_names: For table rows, the names that callers will send. By default "0", "1"...
    """

    schema: Schema
    train: _Items
    val: _Items
    feature_names: Sequence[str] = ()


def feature_names_of(data: Datasets) -> tuple[str, ...]:
    """Returns the features' names; none if the inputs are images."""
    first = _item(data.train, 0)[0]
    if _is_encoded(first) or np.ndim(_array(first)) != 1:
        return ()
    names = tuple(data.feature_names) or tuple(map(str, range(len(first))))
    if len(set(names)) != len(first) or len(names) != len(first):
        raise _invalid(f"Rows have {len(first)} values, so they need as many distinct names.")
    return names


def native_size(data: Datasets) -> tuple[int, int] | None:
    """The height and width of inputs that are arrays already; None for files."""
    first = _item(data.train, 0)[0]
    if _is_encoded(first):
        return None
    height, width, _ = (_channels_last(_array(first)) if _is_deep(first) else _pixels(first)).shape
    return height, width


def measure_item(items: _Items, index: int) -> SampleRange | None:
    """Measures the range of an item's picture, if it has more than 8 bits a sample."""
    given = _item(items, index)[0]
    if isinstance(given, bytes):
        return measure_image(given)
    if _is_encoded(given):
        return measure_picture(Path(given), None) if may_be_deep_file(Path(given)) else None
    if not _is_deep(given):
        return None
    if isinstance(given, Image.Image):
        return measure_image(_saved(given, "TIFF"))
    return measure_pixels(_channels_last(_array(given)))


def dataset_samples(items: _Items, schema: Schema, preprocessing: Preprocessing | None) -> Samples:
    """Converts a Dataset, reading every item once for its truth and its input's digest."""
    concepts, labels, inputs, task = [], [], [], task_of(schema)
    for index in range(len(items) or 1):  # type: ignore[arg-type]
        given, values, label = _item(items, index)
        concepts.append(_concepts(values, schema, index))
        labels.append(_label(label, task, index))
        inputs.append(_digest(given))
    # A Dataset that augments gives other inputs each time, and its run must still resume.
    is_fixed = all(_digest(items[at][0]) == first for at, first in enumerate(inputs[:_REREAD]))
    digest = hashlib.sha256(b"".join(inputs)).hexdigest() if is_fixed else ""
    truth = torch.from_numpy(np.stack(concepts)), torch.from_numpy(np.stack(labels))
    return Samples(partial(_read, items, preprocessing), *truth, None, partial(str, digest))


def _digest(given: Any) -> bytes:
    if not _is_encoded(given):
        given = _array(given).tobytes()
    return hashlib.sha256(given if isinstance(given, bytes) else read_file(Path(given))).digest()


def _item(items: _Items, index: int) -> Sequence[Any]:
    if not hasattr(items, "__len__") or not len(items):
        raise _invalid("A Dataset must have a length, and at least one item.")
    item = items[index]
    if not isinstance(item, tuple | list) or len(item) != 3:
        raise _invalid(f"Item {index} is not (input, concepts, label).")
    return item


def _concepts(values: Any, schema: Schema, index: int) -> np.ndarray:
    row = _array(values).astype(np.float32).reshape(-1)
    row = schema.levels(row) if len(row) == len(schema.concepts) else row
    if len(row) != len(schema.concepts) or (row < 0).any() or (row > 1).any():
        raise _invalid(
            f"Item {index} must have {len(schema.concepts)} concept values, each in [0, 1] or NaN."
        )
    return row


def _label(label: Any, task: Task, index: int) -> np.ndarray:
    try:
        return task.given(_array(label))
    except (ValueError, TypeError, InvalidInputError):
        raise _invalid(
            f"Item {index} has the label {quoted(label)}, which is not {task.noun}. The schema's "
            "`task` says what a label is."
        ) from None


def _read(items: _Items, preprocessing: Preprocessing | None, index: int) -> Inputs:
    given = items[index][0]
    if preprocessing is None:
        row = _array(given).astype(np.float32)
        if np.isinf(row).any():
            raise _invalid(f"Item {index} has a feature that is infinite.")
        return row
    if _is_encoded(given):
        content = given if isinstance(given, bytes) else read_file(Path(given))
        return read_image(content, preprocessing)
    if preprocessing.edition > 1 and _is_deep(given):
        if isinstance(given, Image.Image):
            return read_image(_saved(given, "TIFF"), preprocessing)
        return read_pixels(_channels_last(_array(given)), preprocessing)
    pixels = _pixels(given)
    same_size = pixels.shape[:2] == (preprocessing.height, preprocessing.width)
    if same_size and preprocessing.resize != "shorter_side":
        return pixels
    return read_image(_saved(Image.fromarray(pixels), "BMP"), preprocessing)


def _saved(image: Image.Image, kind: str) -> bytes:
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def _is_deep(given: Any) -> bool:
    if isinstance(given, Image.Image):
        return given.mode.startswith(("I", "F"))
    return _array(given).dtype.name in ("uint16", "int16")


def _channels_last(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] not in (1, 3):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in (1, 3):
        raise _invalid(f"An image cannot have the shape {list(array.shape)}.")
    return array


def _pixels(given: Any) -> Pixels:
    array = _channels_last(
        _array(given.convert("RGB") if isinstance(given, Image.Image) else given)
    )
    if array.dtype != np.uint8:
        if not -1e-3 <= array.min() <= array.max() <= 1 + 1e-3:
            raise _invalid(
                "An image must be uint8, uint16, int16, or floats in [0, 1]. Move the "
                "normalisation from your Dataset into your module, so that it is exported and "
                "served too."
            )
        array = (array * 255).round().astype(np.uint8)
    return np.broadcast_to(array, (*array.shape[:2], 3))


def _array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def _is_encoded(given: Any) -> bool:
    return isinstance(given, str | bytes | os.PathLike)


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_DATASET")
