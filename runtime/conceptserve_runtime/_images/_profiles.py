"""Converts a picture with an embedded colour profile to sRGB."""

import io
from functools import lru_cache

from PIL import Image, ImageCms


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Like a viewer, ignores a profile that is damaged or made for other channels."""
    if isinstance(profile, bytes) and image.mode in ("RGB", "CMYK"):
        transform = _transform(profile, image.mode)
        return image if transform is None else transform.apply(image)
    return image


# Building a transform costs more than applying it, and one camera always writes the same profile.
@lru_cache(maxsize=4)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
