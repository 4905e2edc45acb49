"""What is checked before any pixel is decoded: the format, the frame and the size."""

import operator
import re
import struct
from dataclasses import dataclass, field
from typing import Literal

from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing
from conceptserve_runtime._common import InvalidInputError, quoted
from ._ranges import RangeMeter, Scale
from ._refusals import NeedsMemoryError, refusal, undecodable, unsupported

Format = Literal["DICOM", "JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "HEIC"]

_SIGNATURES: dict[Format, re.Pattern[bytes]] = {
    "JPEG": re.compile(rb"\xff\xd8\xff"),
    "PNG": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "TIFF": re.compile(rb"II[*+]\0|MM\0[*+]"),
    "GIF": re.compile(rb"GIF8[79]a"),
    "WEBP": re.compile(rb"(?s)RIFF....WEBP"),
    "BMP": re.compile(rb"(?s)BM.{13}\0\0\0"),
    # With no preamble, a data set starts at an early element of group 0, 2 or 8.
    "DICOM": re.compile(
        rb"(?s)[\x02\x08]\0.\0(?:[A-Z]{2}|..\0\0)|\0[\x02\x08]\0.[A-Z]{2}|\0{4}\x04\0{3}"
    ),
}
_BRANDS: dict[Format, tuple[bytes, ...]] = {
    "AVIF": (b"avif", b"avis"),
    "HEIC": (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"),
}
# Formats that people send, and that are not read.
_OTHER_SIGNATURES = {
    "JPEG 2000": re.compile(rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    "JPEG XL": re.compile(rb"\0\0\0\x0cJXL |\xff\x0a"),
    "JPEG XR": re.compile(rb"II\xbc"),
    "Netpbm": re.compile(rb"P[1-7Ff]\s"),
    "OpenEXR": re.compile(rb"v/1\x01"),
    "Photoshop": re.compile(rb"8BPS"),
    "PDF": re.compile(rb"%PDF-"),
    "SVG": re.compile(rb"(?:<\?xml[^>]{,200}>\s{,20})?<(?:!DOCTYPE )?svg"),
    "NIfTI": re.compile(rb"(?s).{344}n\+1\0"),
    "video or camera raw": re.compile(rb"(?s)....ftyp|RIFF....AVI "),
}
_READ = "Send JPEG, PNG, TIFF, BMP, GIF, WebP, AVIF, HEIC or DICOM"
_MOST_PNG_CHUNKS = 20_000
#: Enough of a file's start to know its format.
SIGNATURE_BYTES = 256
MAX_PIXELS = 100_000_000
# JPEG's own limit. Resizing a far longer strip takes gigabytes, however few pixels it has.
MAX_SIDE = 65_535


def recognise(content: bytes) -> Format:
    """Returns a file's format, by its content. Raises for a format that is not read."""
    if not content:
        raise refusal("The image is empty: it has 0 bytes.", "IMAGE_EMPTY")
    # First, as the preamble before it may make the file a TIFF too.
    if content[128:132] == b"DICM" or content.startswith(b"DICM"):
        return "DICOM"
    if content[4:8] == b"ftyp":
        box = content[8 : min(int.from_bytes(content[:4]), SIGNATURE_BYTES)]
        for kind, brands in _BRANDS.items():
            if any(box[at : at + 4] in brands for at in range(0, len(box), 4)):
                return kind
    for kind, signature in _SIGNATURES.items():
        if signature.match(content):
            return kind
    for name, signature in _OTHER_SIGNATURES.items():
        if signature.match(content):
            raise unsupported(f"{name} files are not read. {_READ}")
    raise undecodable(f"it is no picture, or its format is unsupported. {_READ}")


def is_everyday(kind: Format, content: bytes, most_chunks: int = _MOST_PNG_CHUNKS) -> bool:
    """Whether it is a JPEG, or a still PNG of 8 bits at most, which need no helper process."""
    if kind != "PNG" or is_deep_png(content):
        return kind == "JPEG"
    position = 8
    for _ in range(most_chunks):
        if position + 8 > len(content):
            return True
        length, name = struct.unpack_from(">I4s", content, position)
        if name in (b"IEND", b"acTL"):
            return bool(name == b"IEND")
        position += length + 12
    return False


def is_plainly_everyday(content: bytes) -> bool:
    """`is_everyday`, as far as a glance at the file shows."""
    try:
        return is_everyday(recognise(content), content, most_chunks=100)
    except InvalidInputError:
        return False


def may_be_deep(start: bytes) -> bool:
    """Whether a file that starts so can have samples of more than 8 bits to scale."""
    try:
        kind = recognise(start)
    except InvalidInputError:
        return False
    return kind in ("DICOM", "TIFF") or (kind == "PNG" and is_deep_png(start))


def is_deep_png(content: bytes) -> bool:
    """Whether a PNG has 16 bits a sample."""
    return content[24:25] == b"\x10"


@dataclass(frozen=True, slots=True)
class DecodeRequest:
    """What a decoder is asked for: everything but the file itself."""

    kind: Format
    preprocessing: Preprocessing | None
    frame: int | None
    max_pixels: int
    #: Lets a caller learn from the header that it must set memory aside first.
    max_bytes: int | None = None
    meter: RangeMeter | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.frame is not None:
            if not hasattr(self.frame, "__index__") or self.frame < 0:
                message = f"A frame is a whole number, counted from 0, not {quoted(self.frame)}."
                raise refusal(message, "FRAME_OUT_OF_RANGE", "frame")
            object.__setattr__(self, "frame", operator.index(self.frame))

    @property
    def edition(self) -> int:
        """The edition of the rules. A model keeps the one that it was trained with."""
        return self.preprocessing.edition if self.preprocessing else LATEST_EDITION

    @property
    def scale(self) -> Scale:
        """How samples of more than 8 bits are scaled."""
        return self.meter or Scale(self.preprocessing)

    def check_size(self, width: int, height: int, pixel_bytes: int = 4) -> None:
        """Raises if the size that a header states is empty or past a limit."""
        check_size(width, height, self.max_pixels)
        size = width * height * max(pixel_bytes, 4)  # Pillow keeps a colour pixel in four.
        if self.max_bytes is not None and size > self.max_bytes:
            raise NeedsMemoryError(size)

    def choose_frame(self, count: int) -> int:
        """Returns the frame to decode. There is no default among several: any may matter."""
        if self.frame is None and count > 1:
            raise refusal(
                f"The image has {count} frames or pages. Give `frame` (--frame), from 0 to "
                f"{count - 1}, to say which one you mean.",
                "IMAGE_HAS_SEVERAL_FRAMES",
            )
        if self.frame is not None and self.frame >= count:
            has = f"frames 0 to {count - 1}" if count > 1 else "only frame 0"
            message = f"There is no frame {self.frame}: the image has {has}."
            raise refusal(message, "FRAME_OUT_OF_RANGE", "frame")
        return self.frame or 0


def check_size(width: int, height: int, max_pixels: int) -> None:
    """Raises if the size that a header states is empty or past the limit."""
    if width * height > max_pixels or max(width, height) > MAX_SIDE:
        raise too_large(max_pixels)
    if min(width, height) < 1:
        raise undecodable("it has no pixels")


def too_large(max_pixels: int) -> Exception:
    """Makes the error for a picture with too many pixels, naming the limit."""
    return refusal(
        f"The image has too many pixels. The limit is {max_pixels / 1e6:g} megapixels "
        f"(max_pixels is {max_pixels}), and {MAX_SIDE} pixels a side.",
        "IMAGE_TOO_LARGE",
    )
