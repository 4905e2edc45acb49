"""HEIC, as phones write it."""

import io

import pi_heif
from PIL import Image

from conceptserve_runtime._images._refusals import unsupported
from conceptserve_runtime._images._request import Request, check_size


def decode(content: bytes, request: Request) -> Image.Image:
    """libheif turns the picture as the container says. EXIF only repeats that, so it is ignored."""
    file = pi_heif.open_heif(io.BytesIO(content))
    if not len(file):  # libheif lists only the pictures whose coding it knows.
        raise unsupported("it is a HEIF file with no picture in HEVC")
    chosen = file[request.choose_frame(len(file))]
    check_size(chosen.size[0], chosen.size[1], request.max_pixels)
    image = Image.frombytes(
        chosen.mode, chosen.size, chosen.data, "raw", chosen.mode, chosen.stride
    )
    image.info["icc_profile"] = chosen.info.get("icc_profile")
    return image
