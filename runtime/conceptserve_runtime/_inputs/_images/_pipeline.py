"""From a file to the encoder's pixels, in this process."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import ModuleType

import numpy as np
from PIL import Image

from conceptserve_runtime._bundle import Preprocessing, SampleRange
from conceptserve_runtime._common import InvalidInputError, Pixels
from ._colour import flatten
from ._ranges import Gauge
from ._refusals import truncated, undecodable, unsupported
from ._request import Request, too_large
from ._resize import fit

# Each module has `decode(content, request)`, which gives an upright Pillow image. They are loaded
# on demand, as some bring large libraries.
_MODULES = {"JPEG": "_jpeg", "PNG": "_png", "TIFF": "_tiff", "HEIC": "_heic", "DICOM": "_dicom"}
# These formats' libraries tell only in words that they lack a codec or a feature.
_TOLD_IN_WORDS = ("BMP", "AVIF", "HEIC")
_LACKING = re.compile(r"(?i)unsupported|not supported|not implemented|no codec|no decod\w+ plugin")


def decode(content: bytes, request: Request) -> Pixels:
    """Raises only errors that say what is wrong with the file."""
    decoder = _decoder(request.kind)
    with _refusing(request):
        return finish(decoder.decode(content, request), request.preprocessing)


def measure(content: bytes, request: Request) -> SampleRange | None:
    """The range of the picture's samples; None if it needs none to be shown."""
    decoder, gauge = _decoder(request.kind), Gauge()
    with _refusing(request):
        decoder.decode(content, replace(request, gauge=gauge))
    return gauge.found


@contextmanager
def _refusing(request: Request) -> Iterator[None]:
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


def finish(image: Image.Image, preprocessing: Preprocessing | None) -> Pixels:
    """Opaque sRGB, at the encoder's size."""
    flat = flatten(image)
    return fit(flat, preprocessing) if preprocessing else np.asarray(flat.convert("RGB"))
