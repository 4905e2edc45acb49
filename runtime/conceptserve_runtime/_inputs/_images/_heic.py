"""HEIC, as phones write it."""

import io
from importlib import import_module
from importlib.util import find_spec

from PIL import Image

from ._formats import DecodeRequest
from ._refusals import unsupported

# One interface. pillow-heif is maintained, but its wheels are GPL, so it comes only with an extra.
_LIBRARY = next(filter(find_spec, ("pillow_heif", "pi_heif")), None)
_heif = import_module(_LIBRARY) if _LIBRARY else None


def decode(content: bytes, request: DecodeRequest) -> Image.Image:
    """Decodes the chosen frame. libheif turns it upright, so EXIF's tag is ignored."""
    if not _heif:
        raise unsupported("it is HEIC, and this installation lacks the `heic` extra")
    file = _heif.open_heif(io.BytesIO(content))
    if not len(file):  # libheif lists only the pictures whose coding it knows.
        raise unsupported("it is a HEIF file with no picture in HEVC")
    chosen = file[request.choose_frame(len(file))]
    request.check_size(*chosen.size)
    image = Image.frombytes(
        chosen.mode, chosen.size, chosen.data, "raw", chosen.mode, chosen.stride
    )
    image.info["icc_profile"] = chosen.info.get("icc_profile")
    return image
