"""Decodes JPEG, no larger than is useful, and refuses a file that is cut off.

Where the data stops early at a marker, libjpeg invents the rest, and Pillow hides its warning. So
the marker is withheld, which makes the decoder ask for more data if it needs any.
"""

import re
import struct
from dataclasses import dataclass

from PIL import Image

from ._formats import DecodeRequest
from ._pillow import least_useful_side, load_upright, open_checked
from ._refusals import truncated, unsupported

END = b"\xff\xd9"

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_SCAN, _END_OF_IMAGE = 0xDA, 0xD9
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _PROGRESSIVE, _LOSSLESS, _FIRST_ARITHMETIC = {0xC0, 0xC1}, {0xC2, 0xCA}, 0xC3, 0xC9
_UNSUPPORTED = {
    **dict.fromkeys((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE), "hierarchical JPEG"),
    0xCB: "lossless JPEG with arithmetic coding",
    0xF7: "JPEG-LS outside DICOM",
}
# Each scan costs a pass over the whole picture. Encoders write about ten.
_MOST_SCANS = 100
_MOST_SEGMENTS = 5000
_MOST_STRAY_BYTES = 2**18
# The decoder reads up to eight bytes ahead. All ones is no valid code, so it fills little.
_READ_AHEAD = b"\xff\x00" * 8
#: A whole scan ends before it gets to this. One that was cut off takes it for data.
BAIT = bytes(range(1, 255))


@dataclass(frozen=True, slots=True)
class Layout:
    """What a JPEG's markers say: where its data ends, and how it is coded."""

    #: Where the data of the last scan ends.
    end: int
    #: Whether one sequential scan holds the whole picture.
    is_one_pass: bool
    is_huffman: bool
    is_lossless: bool
    #: Of each sample.
    bits: int
    channels: int
    #: False if it follows the first scan, as a few scanners write it.
    has_height: bool


def read_layout(content: bytes) -> Layout:
    """Walks a JPEG's markers. Raises unless its scans cover every channel, to the last bit."""
    position, process, scans, stray = 2, 0, 0, 0
    bits, height = 8, 1
    missing: dict[int, int] = {}  # For each channel, a bit for each of its 64 coefficients.
    for _ in range(_MOST_SEGMENTS):
        found = _MARKER.search(content, position)
        if not found or (marker := content[found.start() + 1]) == _END_OF_IMAGE:
            raise truncated()
        stray += 0 if scans else found.start() - position
        position = found.end() + max(2, int.from_bytes(content[found.end() : found.end() + 2]))
        if position > len(content):
            raise truncated()
        if marker in _UNSUPPORTED:
            raise unsupported(f"{_UNSUPPORTED[marker]} is not read")
        if marker in _FRAMES:
            process, channels = marker, content[found.end() + 8 : position : 3]
            missing = dict.fromkeys(channels, 2**64 - 1)
            bits, height = struct.unpack_from(">BH", content, found.end() + 2)
        elif marker == _SCAN:
            scans += 1
            if scans > _MOST_SCANS or stray > _MOST_STRAY_BYTES:
                break
            _tick_off(missing, content[found.end() + 2 : position], process in _PROGRESSIVE)
            if not any(missing.values()):
                after = _MARKER.search(content, position)
                if not after:
                    raise truncated()
                return Layout(
                    end=after.start(),
                    is_one_pass=scans == 1 and process in _SEQUENTIAL,
                    is_huffman=process < _FIRST_ARITHMETIC,
                    is_lossless=process == _LOSSLESS,
                    bits=bits,
                    channels=len(missing),
                    has_height=height > 0,
                )
    raise unsupported("it has far more parts than any JPEG needs")


def _tick_off(missing: dict[int, int], scan: bytes, is_progressive: bool) -> None:
    first, last, bits = scan[-3:]
    if not is_progressive:
        first, last, bits = 0, 63, 0
    # Some encoders give every channel the same number, or other numbers than the frame's.
    channels = missing if scan[0] >= len(missing) else scan[1:-3:2]
    if bits & 0x0F == 0:
        for channel in channels:
            missing[channel] &= ~((2 << last) - (1 << first))


def decode(content: bytes, request: DecodeRequest) -> Image.Image:
    """Decodes the picture. What a camera appends is a preview or a depth map, and no frame."""
    layout = read_layout(content)
    _require_readable(layout)
    request.choose_frame(1)
    picture = content[: layout.end]
    if layout.is_one_pass:
        return _load(picture + _READ_AHEAD, layout, request)
    # With several scans the decoder needs the marker before it gives a single row.
    image = _load(picture + END, layout, request)
    if layout.is_huffman:
        baited = _load(picture + BAIT + END, layout, request)
        if image.tobytes() != baited.tobytes():
            raise truncated()
    return image


def _require_readable(layout: Layout) -> None:
    if layout.bits != 8:
        raise unsupported("a JPEG whose samples do not have 8 bits is read only inside DICOM")
    if layout.channels == 2 or layout.channels > 4:
        raise unsupported("it is a JPEG with channels that are not grey or colours")
    if not layout.has_height:
        raise unsupported("it is a JPEG that states its height only after its pixels")


def _load(content: bytes, layout: Layout, request: DecodeRequest) -> Image.Image:
    image = open_checked(content, request)
    pixels = image.width * image.height
    # libjpeg cannot shrink a lossless picture, and Pillow would still expect a small one.
    target = None if layout.is_lossless else request.preprocessing
    if target and (side := least_useful_side(target, pixels)):
        image.draft(None, (side, side))
    return load_upright(image, request)
