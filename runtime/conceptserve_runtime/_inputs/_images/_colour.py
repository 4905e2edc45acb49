"""Brings every pixel format to opaque 8-bit grey or sRGB."""

from PIL import Image

from ._profiles import to_srgb


def flatten(image: Image.Image) -> Image.Image:
    """An "L" or "RGB" image, with transparency laid on white."""
    profile, alpha = image.info.get("icc_profile"), None
    if image.has_transparency_data:
        is_grey = image.mode in ("1", "L", "LA", "La")
        layer = image.convert("LA" if is_grey else "RGBA")
        image, alpha = layer.convert("L" if is_grey else "RGB"), layer.getchannel("A")
    elif image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    image = to_srgb(image, profile)
    if alpha is not None:
        white = Image.new(image.mode, image.size, "white")
        white.paste(image, mask=alpha)
        return white
    return image.convert("RGB") if image.mode == "CMYK" else image
