"""The image input: from a file or an array to the encoder's pixels."""

import hashlib
import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from conceptserve_runtime._bundle import Preprocessing, SampleRange
from conceptserve_runtime._common import Inputs, InvalidInputError, Pixels
from .._kind import InputKind, Prepared, Preview
from ._arrays import from_array
from ._formats import (
    MAX_PIXELS,
    DecodeRequest,
    is_everyday,
    is_plainly_everyday,
    may_be_deep,
    recognise,
    too_large,
)
from ._isolation import decode_apart, measure_apart
from ._pillow import finish
from ._ranges import RangeMeter, Scale
from ._refusals import truncated, undecodable, unsupported

# Each module has `decode(content, request)`, which gives an upright Pillow image. They are loaded
# on demand, as some bring large libraries.
_MODULES = {"JPEG": "_jpeg", "TIFF": "_tiff", "HEIC": "_heic", "DICOM": "_dicom"}
# These formats' libraries tell only in words that they lack a codec or a feature.
_TOLD_IN_WORDS = ("BMP", "AVIF", "HEIC")
_LACKING = re.compile(r"(?i)unsupported|not supported|not implemented|no codec|no decod\w+ plugin")

# Up to this size, decoding a picture takes about as long as encoding one, or less.
_QUICK_BYTES = 256 << 10


class ImageInput(InputKind):
    """A picture: the bytes of a file, or an array of pixels."""

    name, noun, dtype = "image", "an image", np.uint8
    default_backbone = "timm/resnet18.a1_in1k"

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self.shape = [preprocessing.height, preprocessing.width, 3]

    @property
    def fields(self) -> dict[str, Any]:
        return {"preprocessing": self._preprocessing}

    def prepare(
        self, given: bytes | np.ndarray, frame: int | None, max_pixels: int, max_bytes: int | None
    ) -> Prepared:
        if isinstance(given, np.ndarray):
            array = read_pixels(given, self._preprocessing, max_pixels=max_pixels)
            digest = hashlib.sha256(f"{given.shape}{given.dtype}".encode())
            digest.update(np.ascontiguousarray(given).data)
        else:
            array = read_image(
                given, self._preprocessing, frame=frame, max_pixels=max_pixels, max_bytes=max_bytes
            )
            digest = hashlib.sha256(given)
            digest.update(f"frame {frame}".encode() if frame else b"")
        return Prepared(array, digest.hexdigest())

    def is_quick(self, given: bytes | np.ndarray) -> bool:
        if isinstance(given, bytes):
            return len(given) <= _QUICK_BYTES and is_plainly_everyday(given)
        return given.nbytes <= _QUICK_BYTES

    def preview(self, prepared: Prepared) -> Preview:
        return Preview(prepared.array)

    def synthetic(self, count: int) -> Inputs:
        blotches = np.random.default_rng(0).integers(0, 256, (count, 6, 6, 3), dtype=np.uint8)
        smooth = [Image.fromarray(b).resize((self.shape[1], self.shape[0])) for b in blotches]
        return np.array(smooth, np.uint8) & np.uint8(0xF0)  # 16 levels compress far better.

    def summary(self) -> str:
        return f"one picture, at {self.shape[1]} by {self.shape[0]} pixels"

    def describe(self) -> dict[str, Any]:
        return {"height": self.shape[0], "width": self.shape[1]}


def read_image(
    content: bytes,
    preprocessing: Preprocessing | None,
    *,
    frame: int | None = None,
    max_pixels: int = MAX_PIXELS,
    max_bytes: int | None = None,
) -> Pixels:
    """The uint8 [height, width, 3] array that the encoder sees; with no preprocessing, all of it.

    `frame`, counted from 0, is needed for a file with several frames or pages. One that decodes to
    more than `max_bytes` raises `NeedsMemoryError`, from its header alone.
    """
    content = bytes(content)
    kind = recognise(content)
    request = DecodeRequest(kind, preprocessing, frame, max_pixels, max_bytes)
    return (decode if is_everyday(kind, content) else decode_apart)(content, request)


def read_pixels(
    array: np.ndarray[Any, Any], preprocessing: Preprocessing, *, max_pixels: int = MAX_PIXELS
) -> Pixels:
    """Prepares a decoded picture: [height, width], or with 1, 3 or 4 channels last."""
    return finish(from_array(array, Scale(preprocessing), max_pixels), preprocessing)


def measure_image(content: bytes, *, frame: int | None = None) -> SampleRange | None:
    """Finds a picture's range for `fit_ranges`. None if it has 8 bits or a window."""
    if not may_be_deep(content):
        return None
    return measure_apart(content, DecodeRequest(recognise(content), None, frame, MAX_PIXELS))


def measure_pixels(array: np.ndarray[Any, Any]) -> SampleRange | None:
    """Finds a decoded picture's range for `fit_ranges`."""
    from_array(array, meter := RangeMeter(), MAX_PIXELS)
    return meter.found


def decode(content: bytes, request: DecodeRequest) -> Pixels:
    """Decodes a file in this process. Raises only errors that say what is wrong with it."""
    decoder = _decoder(request.kind)
    with _refusing(request):
        return finish(decoder.decode(content, request), request.preprocessing)


def measure(content: bytes, request: DecodeRequest) -> SampleRange | None:
    """Finds, in this process, the range of a picture's samples; None if it needs none."""
    decoder, meter = _decoder(request.kind), RangeMeter()
    with _refusing(request):
        decoder.decode(content, replace(request, meter=meter))
    return meter.found


@contextmanager
def _refusing(request: DecodeRequest) -> Iterator[None]:
    try:
        yield
    except (InvalidInputError, MemoryError, ImportError):
        raise
    except Image.DecompressionBombError:
        raise too_large(request.max_pixels) from None
    except Exception as error:  # On damaged data, decoders raise all kinds of errors.
        raise _refusal_for(error, request.kind) from None


def _refusal_for(error: Exception, kind: str) -> InvalidInputError:
    is_lacking = kind in _TOLD_IN_WORDS and _LACKING.search(str(error))
    if is_lacking or isinstance(error, NotImplementedError):
        return unsupported(f"it uses a feature or compression of {kind} that is not read")
    is_cut_off = isinstance(error, EOFError) or "truncated" in str(error).casefold()
    return truncated() if is_cut_off else undecodable()


@cache
def _decoder(kind: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{_MODULES.get(kind, '_pillow')}")
