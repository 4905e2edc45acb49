"""Turns a file's bytes into an upright Pillow image, or says what is wrong with them."""

import io
import warnings

from PIL import ExifTags, Image, UnidentifiedImageError

from conceptserve_runtime._errors import InvalidInputError

MAX_PIXELS = 100_000_000
# JPEG's own limit. Resizing a far longer strip takes gigabytes, however few pixels it has.
MAX_SIDE = 65_535

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SUBFILE_IS_THUMBNAIL = 1

# Pillow warns from 89 megapixels, which is within the limit that is enforced here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(content: bytes, *, max_pixels: int, least_side: int | None) -> Image.Image:
    """A JPEG may be decoded at a fraction of its size, but with no side below `least_side`."""
    if not content:
        raise _refusal("The image is empty: it has 0 bytes.", "IMAGE_EMPTY")
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        _refuse_oversized(image, max_pixels)
        _refuse_several_frames(image)
        if least_side:
            image.draft(None, (least_side, least_side))
        image.load()
    except (InvalidInputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise _too_large("too many", max_pixels) from None
    except UnidentifiedImageError:
        raise _refusal(
            "The image cannot be decoded: it is not a JPEG, PNG, TIFF, BMP, GIF, WebP or AVIF "
            "file, or its header is damaged.",
            "IMAGE_UNDECODABLE",
        ) from None
    except Exception as error:  # On damaged data, Pillow's decoders raise all kinds of errors.
        if "truncated" in str(error).casefold():
            message = "The image is truncated: the file ends before the picture does."
            raise _refusal(message, "IMAGE_TRUNCATED") from error
        message = "The image cannot be decoded: its data is damaged or cut short."
        raise _refusal(message, "IMAGE_UNDECODABLE") from error
    return _upright(image)


def _refuse_oversized(image: Image.Image, max_pixels: int) -> None:
    if image.width * image.height > max_pixels or max(image.size) > MAX_SIDE:
        raise _too_large(f"{image.width} by {image.height}", max_pixels)


def _refuse_several_frames(image: Image.Image) -> None:
    # What a camera appends to a JPEG (MPO) is a preview or a depth map of the same photo.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return
    if image.format == "TIFF" and getattr(image, "n_frames", 0) == 2:
        image.seek(1)
        subfile_type = image.getexif().get(ExifTags.Base.NewSubfileType, 0)
        image.seek(0)
        if subfile_type & _SUBFILE_IS_THUMBNAIL:
            return
    raise _refusal(
        "The image has several frames or pages. Save the one that you mean as a file of its own.",
        "IMAGE_HAS_SEVERAL_FRAMES",
    )


def _upright(image: Image.Image) -> Image.Image:
    """Call this after `load`, by when a decoder that turns the picture has removed the tag."""
    try:
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture with damaged EXIF as it is stored.
        return image
    return image if turn is None else image.transpose(turn)


def _too_large(size: str, max_pixels: int) -> InvalidInputError:
    return _refusal(
        f"The image has {size} pixels. The limit is {max_pixels / 1e6:g} megapixels, "
        f"and {MAX_SIDE} pixels a side.",
        "IMAGE_TOO_LARGE",
    )


def _refusal(message: str, reason: str) -> InvalidInputError:
    return InvalidInputError(message, reason=reason, field="image")
