"""The shape of a DICOM picture's pixels."""

from PIL import Image
from pydicom.dataset import Dataset

from .._formats import MAX_SIDE, DecodeRequest, check_size
from ._header import holder, numbers

# Each gives a pixel's height and then its width. What is measured at the patient comes first.
_KEYWORDS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "ImagePlanePixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)
_MACROS = ("PixelMeasuresSequence", "FramePixelDataPropertiesSequence")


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


def with_square_pixels(image: Image.Image, aspect: float, request: DecodeRequest) -> Image.Image:
    """Makes the pixels square by enlarging one side, so that no detail is lost."""
    size = round(image.width / min(aspect, 1)), round(image.height * max(aspect, 1))
    check_size(*size, request.max_pixels)
    will_be_stretched = request.preprocessing and request.preprocessing.resize == "stretch"
    if size == image.size or will_be_stretched:
        return image
    return image.resize(size, Image.Resampling.BILINEAR)
