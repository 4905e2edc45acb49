"""Tells a valid DICOM file that is not read from one that is damaged."""

from pydicom import uid
from pydicom.dataset import Dataset

from conceptserve_runtime._common import InvalidInputError
from .._refusals import undecodable, unsupported

_COLOURS = (
    *("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB"),
    *("YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"),
)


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
