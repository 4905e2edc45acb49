"""Converts a picture with an embedded colour profile to sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

# Versions of sRGB's own profile differ by a few levels.
_SAME_LEVELS = 8


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Like a viewer, ignores a profile that is damaged or made for other channels."""
    if not isinstance(profile, bytes) or (transform := _transform(profile, image.mode)) is None:
        return image
    if image.mode == "L":  # By table: exact, and the picture stays one channel.
        ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
        return image.point(list(transform.apply(ramp).getchannel("G").tobytes()))
    return transform.apply(image)


# Building a transform costs more than applying it, and one camera always writes the same profile.
@lru_cache(maxsize=4)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB", flags=flags)
        is_named_srgb = mode == "RGB" and ImageCms.getProfileDescription(source).startswith("sRGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    # Linear profiles are named "sRGB ..." too.
    return None if is_named_srgb and _keeps_grey(transform) else transform


def _keeps_grey(transform: ImageCms.ImageCmsTransform) -> bool:
    after = np.asarray(transform.apply(Image.new("RGB", (1, 1), (100, 100, 100))), dtype=np.int16)
    return bool(np.abs(after - 100).max() <= _SAME_LEVELS)
