"""The formats that Pillow reads with no help, and the steps that the others share."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image

from ._depth import from_samples
from ._request import Request, check_size

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns from 89 megapixels, which is within the limit that is enforced here; and about
# damaged EXIF, in words that quote it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg|Png)ImagePlugin")


def decode(content: bytes, request: Request) -> Image.Image:
    """The chosen frame, upright."""
    image = open_checked(content, request)
    if frame := request.choose_frame(getattr(image, "n_frames", 1)):
        image.seek(frame)
        check_size(*image.size, request.max_pixels)
    return load_upright(image, request)


def open_checked(content: bytes, request: Request) -> Image.Image:
    """Reads the header alone."""
    image = open_header(content, request)
    check_size(*image.size, request.max_pixels)
    return image


def open_header(content: bytes, request: Request) -> Image.Image:
    """Only as the recognised format: Pillow hands some others to other programs."""
    # Pillow's own limit, twice this number, must not undercut one that was raised.
    if Image.MAX_IMAGE_PIXELS and request.max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = request.max_pixels
    return Image.open(io.BytesIO(content), formats=[request.kind])


def load_upright(image: Image.Image, request: Request) -> Image.Image:
    """Loads first, by when a decoder that turns the picture itself has removed the tag."""
    image.load()
    upright = turned(image, orientation_of(image))
    if not upright.mode.startswith(("I", "F")):
        return upright
    scaled = from_samples(np.asarray(upright), request.scale)
    scaled.info["icc_profile"] = image.info.get("icc_profile")
    return scaled


def orientation_of(image: Image.Image) -> int:
    """EXIF's number, from 1 to 8."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture with damaged EXIF as it is stored.
        return 1


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """Upright, from the way that it is stored."""
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image
