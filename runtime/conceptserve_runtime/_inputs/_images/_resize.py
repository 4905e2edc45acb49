"""Fits a picture to the encoder's input, as a bundle's `Preprocessing` says."""

import numpy as np
from PIL import Image

from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._common import Pixels

# Pillow widens this filter when it shrinks, so it does not alias. Trained models depend on it.
_FILTER = Image.Resampling.BILINEAR
_LARGE_PHOTO = 4_000_000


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
    """The [height, width, 3] pixels of a grey or RGB image."""
    target = (preprocessing.width, preprocessing.height)
    if preprocessing.resize == "stretch":
        fitted = image.resize(target, _FILTER)
    elif preprocessing.shorter_side:
        width, height = (
            side * preprocessing.shorter_side // min(image.size) for side in image.size
        )
        fitted = _scale_and_crop(image, (width, height), target)
    else:
        fitted = _scale_and_crop(image, image.size, target)
    return np.asarray(fitted if fitted.mode == "RGB" else fitted.convert("RGB"))


def _scale_and_crop(
    image: Image.Image, scaled: tuple[int, int], target: tuple[int, int]
) -> Image.Image:
    """The centre of the image at size `scaled`, padded with black.

    Only the part that is kept is resized: a thin strip, scaled whole, could fill the memory.
    """
    width, left, right = _centre_span(image.width, scaled[0], target[0])
    height, top, bottom = _centre_span(image.height, scaled[1], target[1])
    kept = image.resize((width, height), _FILTER, box=(left, top, right, bottom))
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
