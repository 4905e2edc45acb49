"""DICOM's grey pipeline (PS3.3 C.11): modality transform, window or lookup table, polarity."""

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from conceptserve_runtime._common import Pixels
from .._depth import to_bytes
from .._formats import DecodeRequest
from .._ranges import RESCALED, Depth, Samples, extremes
from ._header import holder, number
from ._shutters import Shutter
from ._tables import Table

_BIPLANE_STORAGE = "1.2.840.10008.5.1.4.1.1.12.3"  # Retired, so pydicom has no name for it.
_XA_AND_XRF = (
    uid.XRayAngiographicImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
    _BIPLANE_STORAGE,
)


def displayed_grey(
    stored: Samples, dataset: Dataset, frame: int, request: DecodeRequest, shutter: Shutter | None
) -> Pixels:
    """Applies the pipeline. With no window, only deep samples are scaled, as the request says."""
    values, depth = stored, Depth.of(stored, dataset.get("BitsStored"))
    if request.edition == 1 or not _is_shown_as_stored(dataset):
        modality = holder(dataset, frame, "PixelValueTransformationSequence")
        values, depth = _modality(stored, depth, modality, dataset)
    voi = holder(dataset, frame, "FrameVOILUTSequence")
    centre, width = number(voi, "WindowCenter"), number(voi, "WindowWidth")
    if tables := voi.get("VOILUTSequence"):
        grey = Table.of(tables[0], dataset).in_bytes().look_up(values, depth)
    elif centre is not None and width is not None and width > 0:
        grey = _window(values, centre, width, voi.get("VOILUTFunction"))
    elif values is stored and stored.dtype == np.uint8 and dataset.BitsStored == 8:
        grey = stored
    else:
        extremes(values)
        content = values[~(_is_padding(stored, dataset) | (shutter.hidden if shutter else False))]
        content = content if content.size else values
        grey = to_bytes(values, *request.scale.fixed_ends(content, depth) or extremes(content))
    return _presented(grey, dataset)


def _is_shown_as_stored(dataset: Dataset) -> bool:
    """In XA and XRF, the modality transform leads back to X-ray intensity, for analysis only.

    The window is for the stored values (PS3.3 C.8.7.1.1.2).
    """
    is_linear = dataset.get("PixelIntensityRelationship") == "LIN"
    return dataset.get("SOPClassUID") in _XA_AND_XRF and not is_linear


def _modality(
    stored: Samples, depth: Depth, item: Dataset, dataset: Dataset
) -> tuple[Samples, Depth]:
    """The values in the modality's units, which compare between files however each stores them."""
    kind = RESCALED if depth.kind and depth.stated else depth.kind
    if tables := item.get("ModalityLUTSequence"):
        table = Table.of(tables[0], dataset)
        return table.look_up(stored, depth), Depth(kind, extremes(table.entries))
    slope, intercept = number(item, "RescaleSlope") or 1, number(item, "RescaleIntercept") or 0
    if (slope, intercept) == (1, 0):
        return stored, Depth(kind, depth.stated) if dataset.get("Modality") == "CT" else depth
    stated = depth.stated and extremes(np.array(depth.stated) * slope + intercept)
    return stored * np.float32(slope) + np.float32(intercept), Depth(kind, stated)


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


def _presented(grey: Pixels, dataset: Dataset) -> Pixels:
    if tables := dataset.get("PresentationLUTSequence"):
        table = Table.of(tables[0], dataset).in_bytes()
        entries = tables[0].LUTDescriptor[0] or 2**16
        return table.look_up(grey * ((entries - 1) / 255), Depth.of(grey))
    # A MONOCHROME1 file that also says INVERSE says the same thing twice.
    is_inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    return 255 - grey if is_inverse or dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _is_padding(stored: Samples, dataset: Dataset) -> Samples:
    """Finds what lies outside the field of view, which scanners fill with a value of its own."""
    value, limit = (number(dataset, k) for k in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    if value is None:
        return np.zeros(stored.shape, dtype=np.bool_)
    ends = [value, value if limit is None else limit]
    if stored.dtype.kind == "i":
        ends = [end - 2**16 if end >= 2**15 else end for end in ends]
    return (stored >= min(ends)) & (stored <= max(ends))
