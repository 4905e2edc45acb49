"""JPEG: decoded no larger than is useful, and never padded.

Where the data stops early at a marker, libjpeg invents the rest, and Pillow hides its warning. So
the marker is withheld, which makes the decoder ask for more data if it needs any.
"""

from PIL import Image

from ._jpeg_layout import END, Layout, read_layout
from ._pillow import load_upright, open_checked
from ._refusals import truncated, unsupported
from ._request import Request
from ._resize import least_useful_side

# The decoder reads up to eight bytes ahead. All ones is no valid code, so it fills little.
_READ_AHEAD = b"\xff\x00" * 8
#: A whole scan ends before it gets to this. One that was cut off takes it for data.
BAIT = bytes(range(1, 255))


def decode(content: bytes, request: Request) -> Image.Image:
    """What a camera appends to a JPEG is a preview or a depth map, and no second frame."""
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


def _load(content: bytes, layout: Layout, request: Request) -> Image.Image:
    image = open_checked(content, request)
    pixels = image.width * image.height
    # libjpeg cannot shrink a lossless picture, and Pillow would still expect a small one.
    target = None if layout.is_lossless else request.preprocessing
    if target and (side := least_useful_side(target, pixels)):
        image.draft(None, (side, side))
    return load_upright(image, request)
