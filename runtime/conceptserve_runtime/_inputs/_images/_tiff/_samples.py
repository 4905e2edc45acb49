"""A TIFF page's samples, read with tifffile and imagecodecs, as an 8-bit picture."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from imagecodecs import DelayedImportError
from PIL import Image, ImageOps
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TIFF

from .._depth import from_samples, to_bytes
from .._formats import DecodeRequest
from .._pillow import flatten
from .._ranges import Depth, Samples
from .._refusals import undecodable, unsupported
from ._channels import Channels

_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
# A marker this large is a float type's limit, which writers print with too few digits.
_HUGE = 1e30
_OTHER_COMPRESSION = "its kind of TIFF compression is not read. Save it with LZW or Deflate"


def read_page(page: Any, channels: Channels, request: DecodeRequest) -> Image.Image:
    """Reads a page as it is stored, not yet upright."""
    _require_readable(page, channels, request)
    try:
        samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes, H, W, interleaved]
    except DelayedImportError:  # imagecodecs knows the codec, and was built without it.
        raise unsupported(_OTHER_COMPRESSION) from None
    samples = np.moveaxis(samples, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    samples = samples[..., : channels.count + channels.has_alpha]
    if channels.mode not in ("L", "RGB"):
        return _from_other_colours(samples, page, channels)
    if channels.bits < 8 and isinstance(page.bitspersample, int):  # tifffile widens RGB 565.
        samples = to_bytes(samples, 0, 2**channels.bits - 1)
    image = from_samples(
        samples,
        request.scale,
        _depth(samples[..., : channels.count], page, channels),
        premultiplied=channels.is_premultiplied,
        no_data=_no_data(samples[..., : channels.count], page, request),
    )
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        grey, *alpha = image.split()
        image = Image.merge(image.mode, [ImageOps.invert(grey), *alpha])
    image.info["icc_profile"] = page.iccprofile
    return image


def _require_readable(page: Any, channels: Channels, request: DecodeRequest) -> None:
    if page.compression not in TIFF.DECOMPRESSORS or not (
        page.predictor in TIFF.UNPREDICTORS or page.compression in TIFF.IMAGE_COMPRESSIONS
    ):
        raise unsupported(_OTHER_COMPRESSION)
    if channels.mode == "YCbCr" and page.is_subsampled and not _is_decoded_to_rgb(page):
        raise unsupported("it is a TIFF whose YCbCr is subsampled. Save it as RGB")
    kinds = "bu"  # NumPy's letters.
    if channels.mode in ("L", "RGB"):
        kinds += "ifc" if request.edition == 1 else "if"  # The first shows a complex's real part.
    if page.dtype is None or page.dtype.kind not in kinds:
        raise unsupported("its TIFF samples are of a type that is not read, such as complex")
    if len(page.dataoffsets) < math.prod(page.chunked) and not page.is_contiguous:
        raise undecodable()  # tifffile would fill in the strips that are not listed.


def _from_other_colours(samples: Samples, page: Any, channels: Channels) -> Image.Image:
    """Converts palettes, inks and the like, which use the whole range of their type."""
    colours, mode = samples[..., : channels.count], channels.mode
    if mode == "P":
        # The standard's entries have 16 bits, and some writers' have 8.
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        colours, mode = palette.astype(np.uint8)[colours[..., 0].astype(np.int32)], "RGB"
    else:
        colours = _high_bytes(colours, channels.bits)
    if mode == "YCbCr" and _is_decoded_to_rgb(page):
        mode = "RGB"
    image = Image.frombytes(mode, (page.imagewidth, page.imagelength), colours.tobytes())
    image.info["icc_profile"] = page.iccprofile
    if channels.has_alpha:
        image = Image.fromarray(np.asarray(flatten(image)))  # Its profile is used up.
        image.putalpha(Image.fromarray(_high_bytes(samples[..., -1], channels.bits)))
    return image


def _is_decoded_to_rgb(page: Any) -> bool:
    is_interleaved = page.planarconfig == PLANARCONFIG.CONTIG
    return bool(page.compression in _JPEG and is_interleaved and not page.extrasamples)


def _high_bytes(samples: Samples, bits: int) -> Samples:
    if bits < 8:
        return to_bytes(samples, 0, 2**bits - 1)
    return (samples >> (bits - 8)).astype(np.uint8)


def _depth(colours: Samples, page: Any, channels: Channels) -> Depth:
    """Reads the depth. MaxSampleValue is a camera's full scale, or else this picture's highest."""
    depth = Depth.of(colours, channels.bits)
    most = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    is_full_scale = most > 255 and (most + 1).bit_count() == 1
    if is_full_scale and colours.dtype.kind == "u" and colours.max() <= most:
        return replace(depth, stated=(0, most))
    return depth


def _no_data(colours: Samples, page: Any, request: DecodeRequest) -> Samples | None:
    """Finds the samples that are NaN, or the value that GDAL's tag names."""
    if colours.dtype == np.uint8:
        return None
    text = request.edition > 1 and page.tags.valueof("GDAL_NODATA")
    if not text and colours.dtype.kind in "iu":
        return None
    found: Samples = np.isnan(colours)
    if text:
        with suppress(ValueError):
            found |= _equals(colours, float(str(text).replace(",", ".")))
    return found if found.any() else None


def _equals(colours: Samples, marker: float) -> Samples:
    if abs(marker) < _HUGE:
        equal: Samples = colours == marker
        return equal
    return colours >= _HUGE if marker > 0 else colours <= -_HUGE
