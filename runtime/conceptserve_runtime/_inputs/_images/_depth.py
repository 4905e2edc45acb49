"""Scales deep samples to 8 bits. Casting would clip, and leave most pictures white or black."""

import numpy as np
from PIL import Image

from conceptserve_runtime._common import Pixels
from ._ranges import Depth, Ends, Samples, Scale, extremes
from ._refusals import undecodable

# Cameras store this many bits in a 16-bit sample, and seldom say so.
_SENSOR_BITS = (8, 10, 12, 14, 16)
# Scaling takes several copies, so a large picture is done in bands of rows.
_BAND_PIXELS = 1 << 20


def from_samples(
    samples: Samples,
    scale: Scale,
    depth: Depth | None = None,
    *,
    premultiplied: bool = False,
    no_data: Samples | None = None,
) -> Image.Image:
    """Makes an 8-bit image of [H, W], or of [H, W, C] with grey or RGB and perhaps alpha.

    Where `no_data` is true, a colour's sample has no part in the range, and becomes its lowest.
    """
    samples = samples.reshape(*samples.shape[:2], -1)
    has_alpha = samples.shape[2] in (2, 4)
    colours = samples[..., :-1] if has_alpha else samples
    is_deep = samples.dtype != np.uint8
    ends = _ends(colours, scale, depth or Depth.of(colours), no_data) if is_deep else None
    opaque = _opaque(samples[..., -1]) if has_alpha else None
    height, width, channels = samples.shape
    mode = ("L", "LA", "RGB", "RGBA")[channels - 1].replace("A", "a" if premultiplied else "A")

    def band(rows: slice) -> Image.Image:
        pixels = colours[rows]
        if ends:
            pixels = pixels if no_data is None else np.where(no_data[rows], ends[0], pixels)
            pixels = to_bytes(pixels, *ends)
        if opaque is not None:
            pixels = np.concatenate([pixels, to_bytes(samples[rows, :, -1:], 0, opaque)], axis=2)
        return Image.frombytes(mode, (width, len(pixels)), pixels.tobytes())

    if (step := max(1, _BAND_PIXELS // width)) >= height:
        return band(slice(None))
    image = Image.new(mode, (width, height), None)
    for top in range(0, height, step):
        image.paste(band(slice(top, top + step)), (0, top))
    return image


def to_bytes(samples: Samples, low: float, high: float) -> Pixels:
    """Scales samples so that `low` becomes 0 and `high` 255, and clips what lies beyond."""
    scaled: Samples = samples.astype(np.float64 if samples.dtype.itemsize > 2 else np.float32)
    scaled -= low
    scaled /= high - low or 1
    scaled *= 255
    pixels: Pixels = scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)
    return pixels


def _ends(colours: Samples, scale: Scale, depth: Depth, no_data: Samples | None) -> Ends:
    content = colours if no_data is None else colours[~no_data]
    if not content.size:
        raise undecodable("none of its pixels has data")
    own = _own_ends(content)  # Even if it goes unused: it refuses what is not finite.
    return scale.fixed_ends(content, depth) or own


def _own_ends(samples: Samples) -> Ends:
    low, high = extremes(samples)
    if samples.dtype.kind == "u" and samples.dtype.itemsize == 2:
        return 0, _full_scale(high)
    return low, high


def _opaque(alpha: Samples) -> float:
    high = extremes(alpha)[1]
    return 1 if alpha.dtype.kind == "f" and high <= 1 else _full_scale(high)


def _full_scale(highest: float) -> float:
    return next((2**bits - 1 for bits in _SENSOR_BITS if highest < 2**bits), highest)
