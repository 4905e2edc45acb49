"""HEIC, as phones write it."""

import io

import pi_heif
from PIL import Image

from conceptserve_runtime._images._request import Request, check_size


def decode(content: bytes, request: Request) -> Image.Image:
    """libheif turns the picture as the container says. EXIF only repeats that, so it is ignored."""
    file = pi_heif.open_heif(io.BytesIO(content))
    chosen = file[request.choose_frame(len(file))]
    check_size(chosen.size[0], chosen.size[1], request.max_pixels)
    image = Image.frombytes(
        chosen.mode, chosen.size, chosen.data, "raw", chosen.mode, chosen.stride
    )
    image.info["icc_profile"] = chosen.info.get("icc_profile")
    return image
