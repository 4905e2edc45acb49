"""Brings a decoded picture to the encoder's size."""

import numpy as np
from PIL import Image

from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._common import Pixels

try:
    import cykooz_resizer as simd
except ImportError:  # It has no wheel for Linux or Windows on ARM.
    _SIMD_FILTER = None
else:
    _SIMD_FILTER = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear))

# Both resizers widen this filter when they shrink, so it does not alias. Models depend on that.
_FILTER = Image.Resampling.BILINEAR
_LARGE_PHOTO = 4_000_000

_Size = tuple[int, int]
#: Left, top, right and bottom.
_Box = tuple[float, float, float, float]


def least_useful_side(preprocessing: Preprocessing, pixels: int) -> int | None:
    """How far a decoder may shrink the picture: not to the target, so the filter has the last word.

    It holds for both sides, as the picture may still be turned. None means no shrinking.
    """
    if preprocessing.resize == "none":
        return None
    target = preprocessing.shorter_side or max(preprocessing.height, preprocessing.width)
    # The smaller margin lets a phone's photo be decoded at an eighth, for an input of 224 pixels.
    return target * 3 // 2 if pixels > _LARGE_PHOTO else target * 2


def fit(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    """Resizes a grey or RGB image to the [height, width, 3] pixels of the encoder."""
    target = (preprocessing.width, preprocessing.height)
    if preprocessing.resize == "stretch":
        fitted = _resized(image, target, None, preprocessing.resizer)
    elif preprocessing.shorter_side:
        width, height = (
            side * preprocessing.shorter_side // min(image.size) for side in image.size
        )
        fitted = _scale_and_crop(image, (width, height), target, preprocessing.resizer)
    else:
        fitted = _scale_and_crop(image, image.size, target, "pillow")  # Nothing is scaled.
    return np.asarray(fitted if fitted.mode == "RGB" else fitted.convert("RGB"))


def _scale_and_crop(image: Image.Image, scaled: _Size, target: _Size, resizer: str) -> Image.Image:
    """The centre of the image at size `scaled`, padded with black.

    Only the part that is kept is resized: a thin strip, scaled whole, could fill the memory.
    """
    width, left, right = _centre_span(image.width, scaled[0], target[0])
    height, top, bottom = _centre_span(image.height, scaled[1], target[1])
    kept = _resized(image, (width, height), (left, top, right, bottom), resizer)
    if kept.size == target:
        return kept
    padded = Image.new(image.mode, target)
    padded.paste(kept, ((target[0] - width) // 2, (target[1] - height) // 2))
    return padded


def _centre_span(original: int, scaled: int, target: int) -> tuple[int, float, float]:
    """Along one axis: the length that is kept, and where it starts and ends in the original."""
    kept = min(scaled, target)
    start = round((scaled - kept) / 2)  # Rounds as torchvision's CenterCrop does.
    return kept, start * original / scaled, (start + kept) * original / scaled


def _resized(image: Image.Image, size: _Size, box: _Box | None, resizer: str) -> Image.Image:
    """Scales the part `box` of the image, or all of it, to `size`."""
    if resizer == "pillow" or _SIMD_FILTER is None:
        return image.resize(size, _FILTER, box)
    options, resized = _SIMD_FILTER, Image.new(image.mode, size, None)
    if box:
        left, top, right, bottom = box
        options = options.copy()
        options.crop_box = simd.CropBox(left, top, right - left, bottom - top)
    # A new one each time, since threads cannot share its buffers.
    simd.Resizer().resize_pil(image, resized, options)
    return resized
