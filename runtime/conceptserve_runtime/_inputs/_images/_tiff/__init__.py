"""TIFF. Pillow reads the common 8-bit kinds; tifffile finds the page and reads all others."""

import io
from typing import Any

import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from .._formats import DecodeRequest, check_size
from .._pillow import load_upright, open_header, turned
from .._refusals import truncated
from ._channels import Channels
from ._pages import choose_page
from ._samples import read_page

# What Pillow's libtiff is built with. It forgives more of old writers' mistakes than tifffile.
_PILLOW_COMPRESSIONS = {
    COMPRESSION.NONE,
    COMPRESSION.CCITTRLE,
    COMPRESSION.CCIRLEW,
    COMPRESSION.CCITTFAX3,
    COMPRESSION.CCITTFAX4,
    COMPRESSION.LZW,
    COMPRESSION.OJPEG,
    COMPRESSION.JPEG,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.THUNDERSCAN,
    COMPRESSION.LZMA,
    COMPRESSION.ZSTD,
}


def decode(content: bytes, request: DecodeRequest) -> Image.Image:
    """Decodes the chosen page, upright."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = choose_page(file, content, request)
        pixel_bytes = page.samplesperpixel * getattr(page.dtype, "itemsize", 1)
        request.check_size(page.imagewidth, page.imagelength, pixel_bytes)
        parts = zip(page.dataoffsets, page.databytecounts, strict=False)
        if any(start + length > len(content) for start, length in parts):
            raise truncated()
        channels = Channels.of(page)
        if _suits_pillow(page, channels) and (image := _open_at(page.index, content, request)):
            request.check_size(*image.size)
            return load_upright(image, request)
        return turned(read_page(page, channels, request), int(page.tags.valueof("Orientation", 1)))


def _suits_pillow(page: Any, channels: Channels) -> bool:
    """Whether Pillow reads this kind rightly. It opens some others, and silently errs."""
    has_planes = page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.SEPARATE
    is_subsampled = channels.mode == "YCbCr" and page.subsampling not in (None, (1, 1))
    # Compressed YCbCr is converted by libtiff itself, which knows planes and subsampling.
    is_converted = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.NONE
    has_byte_palette = page.photometric == PHOTOMETRIC.PALETTE and page.colormap.max() < 256
    return bool(
        page.compression in _PILLOW_COMPRESSIONS
        and channels.bits <= 8
        and page.sampleformat == SAMPLEFORMAT.UINT
        and (is_converted or not (has_planes or is_subsampled))
        and not has_byte_palette
        and not page.is_subifd
    )


def _open_at(index: int, content: bytes, request: DecodeRequest) -> Image.Image | None:
    """Opens a page with Pillow; None if it does not know the header, as of some BigTIFFs."""
    try:
        image = open_header(content, request)
        image.seek(index)
    except (OSError, SyntaxError, LookupError, ValueError, Image.DecompressionBombError):
        return None
    return image
