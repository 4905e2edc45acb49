"""What the samples of a TIFF's pixel mean."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from .._refusals import unsupported

_MODES = {
    PHOTOMETRIC.MINISBLACK: ("L", 1),
    PHOTOMETRIC.MINISWHITE: ("L", 1),
    PHOTOMETRIC.PALETTE: ("P", 1),
    PHOTOMETRIC.RGB: ("RGB", 3),
    PHOTOMETRIC.YCBCR: ("YCbCr", 3),
    PHOTOMETRIC.CIELAB: ("LAB", 3),
    PHOTOMETRIC.SEPARATED: ("CMYK", 4),
}
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
# A colour picture may have one spare sample, and CMYK two. More are bands, which carry meaning.
_MOST_EXTRAS = {"CMYK": 2}


@dataclass(frozen=True, slots=True)
class Channels:
    """A pixel's channels: `count` samples of colour in Pillow's `mode`, then perhaps alpha."""

    mode: str
    count: int
    bits: int
    has_alpha: bool
    is_premultiplied: bool

    @classmethod
    def of(cls, page: Any) -> Self:
        """Reads a page's channels. Raises unless they make one picture."""
        if page.imagedepth > 1:
            raise unsupported("it is a TIFF volume")
        if page.photometric not in _MODES:
            raise unsupported(
                "it is a TIFF of raw sensor data, or its colours are not grey, a palette, RGB, "
                "YCbCr, CIELab or CMYK"
            )
        mode, count = _MODES[page.photometric]
        if mode == "YCbCr" and page.samplesperpixel == 1:  # Luma alone.
            mode, count = "L", 1
        extras = page.samplesperpixel - count
        has_alpha = extras > 0 and (not page.extrasamples or page.extrasamples[0] in _ALPHA)
        is_second_band = mode == "L" and extras and not has_alpha
        if is_second_band or not 0 <= extras <= _MOST_EXTRAS.get(mode, 1):
            raise unsupported("it is a TIFF with channels that are not grey, colours or alpha")
        is_premultiplied = has_alpha and EXTRASAMPLE.ASSOCALPHA in page.extrasamples
        return cls(mode, count, int(np.max(page.bitspersample)), has_alpha, is_premultiplied)
