"""DICOM's grey pipeline (PS3.3 C.11): modality transform, window or lookup table, polarity."""

from typing import Any

import numpy as np
from pydicom.dataset import Dataset

from conceptserve_runtime._arrays import Pixels
from conceptserve_runtime._images._depth import to_bytes
from conceptserve_runtime._images._ranges import RESCALED, Depth, Samples, Scale, extremes


def displayed_grey(stored: Samples, dataset: Dataset, frame: int, scale: Scale) -> Pixels:
    """With no window, 8-bit samples stay as they are and deeper ones go by `scale`."""
    modality = _holder(dataset, frame, "PixelValueTransformationSequence")
    voi = _holder(dataset, frame, "FrameVOILUTSequence")
    values = _modality(stored, modality, dataset)
    centre, width = _number(voi, "WindowCenter"), _number(voi, "WindowWidth")
    if tables := voi.get("VOILUTSequence"):
        grey = _through_table(values, tables[0], dataset)
    elif centre is not None and width is not None and width > 0:
        grey = _window(values, centre, width, voi.get("VOILUTFunction"))
    elif values is stored and stored.dtype == np.uint8 and dataset.BitsStored == 8:
        grey = stored
    else:
        content = values[~_is_padding(stored, dataset)]
        content = content if content.size else values
        extremes(values)
        fixed = scale.fixed_ends(content, _depth(stored, modality, dataset))
        grey = to_bytes(values, *fixed or extremes(content))

    if tables := dataset.get("PresentationLUTSequence"):
        entries = tables[0].LUTDescriptor[0] or 2**16
        return _through_table(grey * ((entries - 1) / 255), tables[0], dataset)
    # A MONOCHROME1 file that also says INVERSE says the same thing twice.
    is_inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    return 255 - grey if is_inverse or dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _holder(dataset: Dataset, frame: int, macro: str) -> Any:
    """Enhanced files keep a transform with the frame, or with what their frames share."""
    per_frame = list(dataset.get("PerFrameFunctionalGroupsSequence") or ())[frame : frame + 1]
    for group in (*per_frame, *(dataset.get("SharedFunctionalGroupsSequence") or ())):
        if items := group.get(macro):
            return items[0]
    return dataset


def _number(holder: Dataset, keyword: str) -> float | None:
    """The first, where several are offered."""
    if keyword not in holder or holder[keyword].is_empty:
        return None
    element = holder[keyword]
    number = float(element.value[0] if element.VM > 1 else element.value)
    if not np.isfinite(number):
        raise ValueError(keyword)
    return number


def _modality(stored: Samples, holder: Dataset, dataset: Dataset) -> Samples:
    if tables := holder.get("ModalityLUTSequence"):
        return _look_up(stored, tables[0], _entries(tables[0], dataset))
    slope, intercept = (
        _number(holder, "RescaleSlope") or 1,
        _number(holder, "RescaleIntercept") or 0,
    )
    if (slope, intercept) == (1, 0):
        return stored
    return stored * np.float32(slope) + np.float32(intercept)


def _depth(stored: Samples, modality: Dataset, dataset: Dataset) -> Depth:
    """Rescaled values compare between files, however many bits each stores them in."""
    depth = Depth.of(stored, dataset.get("BitsStored"))
    if depth.stated is None:
        return depth
    if tables := modality.get("ModalityLUTSequence"):
        stated = extremes(_entries(tables[0], dataset))
    else:
        stated = extremes(_modality(np.array(depth.stated), modality, dataset))
    is_rescaled = stated != depth.stated or dataset.get("Modality") == "CT"
    return Depth(RESCALED if depth.kind and is_rescaled else depth.kind, stated)


def _window(values: Samples, centre: float, width: float, function: object) -> Pixels:
    extremes(values)
    if function == "SIGMOID":
        return to_bytes(np.tanh((values - np.float32(centre)) * (2 / width)), -1, 1)
    # LINEAR is defined on whole numbers. A narrower window can only be meant exactly.
    if function != "LINEAR_EXACT" and width > 1 and (width >= 2 or values.dtype.kind != "f"):
        centre, width = centre - 0.5, width - 1
    elif function != "LINEAR_EXACT" and width == 1 and values.dtype.kind != "f":
        return to_bytes(values > centre - 0.5, 0, 1)
    return to_bytes(values, centre - width / 2, centre + width / 2)


def _through_table(values: Samples, table: Dataset, dataset: Dataset) -> Pixels:
    entries, bits = _entries(table, dataset), int(table.LUTDescriptor[2])
    # Some files state 16 bits for entries that have 12, or 8 for those that have more.
    used = int(entries.max()).bit_length()
    full_scale = 2 ** (bits if 0 <= bits - used < 4 else used) - 1
    return _look_up(values, table, to_bytes(entries, 0, full_scale))


def _entries(table: Dataset, dataset: Dataset) -> Samples:
    count, data = int(table.LUTDescriptor[0]) % 2**16 or 2**16, table.LUTData
    if not isinstance(data, bytes):
        return np.array(data, ndmin=1).astype(np.uint16)
    order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
    return np.frombuffer(data, f"{order}u2" if len(data) >= 2 * count else "u1", count)


def _look_up(values: Samples, table: Dataset, entries: Samples) -> Samples:
    first = int(table.LUTDescriptor[1])
    if first >= 2**15 and values.min() < 0:  # A negative number, read as unsigned.
        first -= 2**16
    positions = (values.astype(np.float32) - first).round().clip(0, len(entries) - 1)
    found: Samples = entries[positions.astype(np.int32)]
    return found


def _is_padding(stored: Samples, dataset: Dataset) -> Samples:
    """Scanners fill what lies outside the field of view with a value far from any tissue's."""
    value, limit = (_number(dataset, k) for k in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    if value is None:
        return np.zeros(stored.shape, dtype=np.bool_)
    ends = [value, value if limit is None else limit]
    if stored.dtype.kind == "i":
        ends = [end - 2**16 if end >= 2**15 else end for end in ends]
    return (stored >= min(ends)) & (stored <= max(ends))
