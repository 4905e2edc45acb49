"""Brings every pixel format to opaque 8-bit grey or sRGB."""

import numpy as np
from PIL import Image

from conceptserve_runtime._errors import InvalidInputError
from conceptserve_runtime._images._profiles import to_srgb

# Cameras store this many bits in a 16-bit sample, and seldom say so.
_SENSOR_BITS = (8, 10, 12, 14, 16)


def flatten(image: Image.Image) -> Image.Image:
    """An "L" or "RGB" image, with transparency laid on white."""
    if image.mode.startswith(("I", "F")):
        return _scale_deep_grey(image)
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        image = _on_white(image)
    elif image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    image = to_srgb(image, profile)
    return image.convert("RGB") if image.mode == "CMYK" else image


def _on_white(image: Image.Image) -> Image.Image:
    layer = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(layer, mask=layer)
    return white


def _scale_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips, which turns most deep pictures all white or all black."""
    samples = np.array(image, dtype=np.float32)
    low, high = float(samples.min()), float(samples.max())
    if not high - low <= float(np.finfo(np.float32).max):
        raise InvalidInputError(
            "The image has pixels that are not finite numbers.",
            reason="IMAGE_UNDECODABLE",
            field="image",
        )
    if image.mode.startswith("I;16"):
        low, high = 0, next(2**bits - 1 for bits in _SENSOR_BITS if high < 2**bits)
    samples -= low
    samples /= high - low or 1
    samples *= 255
    return Image.fromarray(samples.round(out=samples).astype(np.uint8))
