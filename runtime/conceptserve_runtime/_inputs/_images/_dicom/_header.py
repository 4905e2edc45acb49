"""What a DICOM header says: a frame's values, its pixels' shape, and whether they are read."""

from contextlib import suppress
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from conceptserve_runtime._common import InvalidInputError
from .._formats import MAX_SIDE
from .._refusals import undecodable, unsupported

# Each gives a pixel's height and then its width. What is measured at the patient comes first.
_KEYWORDS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "ImagePlanePixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)
_MACROS = ("PixelMeasuresSequence", "FramePixelDataPropertiesSequence")
_COLOURS = (
    *("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB"),
    *("YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"),
)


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


def pixel_aspect(dataset: Dataset, frame: int) -> float:
    """Returns a pixel's height over its width."""
    items = [*(holder(dataset, frame, macro) for macro in _MACROS), dataset]
    for keyword in _KEYWORDS:
        for item in items:
            sides = numbers(item, keyword)
            if len(sides) == 2 and min(sides) > 0:
                # Beyond this, any picture is over the limit.
                return min(max(sides[0] / sides[1], 0.5 / MAX_SIDE), 2 * MAX_SIDE)
    return 1


def without_pixels(dataset: Dataset) -> InvalidInputError:
    """Makes the error for a file that has no pixel data."""
    kind = uid.UID(
        dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID", "")
    )
    is_other_kind = kind.keyword and "Image" not in kind.keyword
    if is_other_kind or "PixelDataProviderURL" in dataset:
        return unsupported("it is a DICOM file that holds no pixels, such as a report")
    return undecodable("the DICOM file has no pixel data, so it is truncated or is no picture")


def require_known_colours(dataset: Dataset) -> None:
    """Refuses other colour models, whose samples pydicom would pass on as RGB."""
    colours = dataset.get("PhotometricInterpretation")
    if colours and (colours not in _COLOURS or dataset.SamplesPerPixel not in (1, 3)):
        raise unsupported("its DICOM colours are not grey, a palette, RGB or full-range YBR")


def require_known_samples(dataset: Dataset) -> None:
    """Raises if the kind of samples is why a file failed to decode."""
    require_known_colours(dataset)
    if dataset.BitsAllocated not in (1, 8, 16, 32, 64):
        raise unsupported("its DICOM samples do not take 1, 8, 16, 32 or 64 bits each")
    if dataset.PhotometricInterpretation.startswith("YBR_FULL") and dataset.BitsAllocated > 8:
        raise unsupported("it is DICOM in YBR of more than 8 bits")
