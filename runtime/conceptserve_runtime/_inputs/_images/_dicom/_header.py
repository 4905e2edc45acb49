"""Finds a frame's values in a DICOM header."""

from contextlib import suppress
from typing import Any

import numpy as np
from pydicom.dataset import Dataset


def holder(dataset: Dataset, frame: int, macro: str) -> Any:
    """Finds where a value is kept: in enhanced files, with the frame or what frames share."""
    per_frame = list(dataset.get("PerFrameFunctionalGroupsSequence") or ())[frame : frame + 1]
    for group in (*per_frame, *(dataset.get("SharedFunctionalGroupsSequence") or ())):
        if items := group.get(macro):
            return items[0]
    return dataset


def number(item: Dataset, keyword: str) -> float | None:
    """Reads a number: the first, where several are offered. Raises if it is no number."""
    if keyword not in item or item[keyword].is_empty:
        return None
    element = item[keyword]
    first = float(element.value[0] if element.VM > 1 else element.value)
    if not np.isfinite(first):
        raise ValueError(keyword)
    return first


def numbers(item: Dataset, keyword: str) -> list[float]:
    """Reads optional numbers: all of them, or none unless each is a number."""
    with suppress(KeyError, TypeError, ValueError):
        found = np.array(item[keyword].value, dtype=float, ndmin=1)
        if np.isfinite(found).all():
            return list(map(float, found))
    return []
