"""PNG. Pillow keeps only the high byte of deep colour, which leaves 12-bit pictures black."""

from PIL import Image

from . import _pillow
from ._depth import from_samples
from ._formats import is_deep_png
from ._request import Request


def decode(content: bytes, request: Request) -> Image.Image:
    """The chosen frame, upright."""
    if not is_deep_png(content):
        return _pillow.decode(content, request)
    header = _pillow.open_checked(content, request)
    if getattr(header, "is_animated", False):
        return _pillow.decode(content, request)
    import imagecodecs

    request.choose_frame(1)
    header.load()  # Finds a cut-off file, and EXIF that comes after the pixels.
    image = from_samples(imagecodecs.png_decode(content), request.scale)
    image.info["icc_profile"] = header.info.get("icc_profile")
    return _pillow.turned(image, _pillow.orientation_of(header))
