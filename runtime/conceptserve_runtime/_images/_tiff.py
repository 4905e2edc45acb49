"""TIFF. Pillow reads the 8-bit kinds; tifffile finds the pages and reads deeper samples."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageOps

from conceptserve_runtime._images._depth import from_samples
from conceptserve_runtime._images._pillow import load_upright, open_header, turned
from conceptserve_runtime._images._ranges import Depth, Samples, Scale
from conceptserve_runtime._images._refusals import truncated, undecodable
from conceptserve_runtime._images._request import Request, check_size

_PHOTOMETRIC = tifffile.PHOTOMETRIC
_CHANNELS = {_PHOTOMETRIC.MINISBLACK: 1, _PHOTOMETRIC.MINISWHITE: 1, _PHOTOMETRIC.RGB: 3}
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_OLD_SUBFILE_TYPE, _REDUCED = 255, 2


def decode(content: bytes, request: Request) -> Image.Image:
    """Thumbnails, masks and the levels of a pyramid are not counted as pages."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        pages: list[Any] = list(file.pages)
        _require_every_page(file, content)
        full = [at for at, page in enumerate(pages) if not _is_attachment(page)] or [0]
        at = full[request.choose_frame(len(full))]
        page = pages[at]
        check_size(page.imagewidth, page.imagelength, request.max_pixels)
        parts = zip(page.dataoffsets, page.databytecounts, strict=False)
        if any(start + length > len(content) for start, length in parts):
            raise truncated()
        channels = _CHANNELS.get(page.photometric)
        extras = page.samplesperpixel - (channels or page.samplesperpixel)
        has_alpha = extras == 1 and (not page.extrasamples or page.extrasamples[0] in _ALPHA)
        if page.imagedepth > 1 or extras > 1 or (channels == 1 and extras and not has_alpha):
            raise undecodable("it is a volume, or has channels that are not grey or colours")
        if channels and (page.bitspersample > 8 or page.sampleformat != 1):
            return _deep(page, channels, has_alpha, request.scale)
    image = open_header(content, request)
    image.seek(at)
    check_size(*image.size, request.max_pixels)
    return load_upright(image, request)


def _require_every_page(file: Any, content: bytes) -> None:
    """Where the file is cut between two pages, tifffile stops quietly at the last whole one."""
    if not len(file.pages):
        raise truncated()
    start = file.pages.next_page_offset
    pointer = content[start : start + file.tiff.offsetsize]
    if int.from_bytes(pointer, "little" if file.byteorder == "<" else "big") >= len(content):
        raise truncated()


def _is_attachment(page: Any) -> bool:
    return bool(page.is_reduced or page.is_mask or page.tags.valueof(_OLD_SUBFILE_TYPE) == _REDUCED)


def _depth(page: Any, samples: Samples) -> Depth:
    """Cameras put their full scale in MaxSampleValue; other writers, this picture's highest."""
    depth = Depth.of(samples, page.bitspersample)
    most = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    is_full_scale = most > 255 and (most + 1).bit_count() == 1 and samples[..., 0].max() <= most
    if is_full_scale and samples.dtype.kind == "u":
        return replace(depth, stated=(0, most))
    return depth


def _deep(page: Any, channels: int, has_alpha: bool, scale: Scale) -> Image.Image:
    samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes, H, W, interleaved]
    samples = np.moveaxis(samples, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    is_premultiplied = has_alpha and _ALPHA[0] in page.extrasamples
    samples = samples[..., : channels + has_alpha]
    image = from_samples(samples, scale, _depth(page, samples), premultiplied=is_premultiplied)
    if page.photometric == _PHOTOMETRIC.MINISWHITE:
        grey, *alpha = image.split()
        image = Image.merge(image.mode, [ImageOps.invert(grey), *alpha])
    image.info["icc_profile"] = page.iccprofile
    return turned(image, int(page.tags.valueof("Orientation", 1)))
