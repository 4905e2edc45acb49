"""The steps that Pillow does for every format: open, turn upright, convert to sRGB, resize."""

import io
import warnings
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._common import Pixels
from ._depth import from_samples
from ._formats import DecodeRequest, is_deep_png

try:
    import cykooz_resizer as simd
except ImportError:  # It has no wheel for Linux or Windows on ARM.
    _SIMD_FILTER = None
else:
    _SIMD_FILTER = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear))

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
# Versions of sRGB's own profile differ by a few levels.
_SAME_LEVELS = 8
# Both resizers widen this filter when they shrink, so it does not alias. Models depend on that.
_FILTER = Image.Resampling.BILINEAR
_LARGE_PHOTO = 4_000_000

_Size = tuple[int, int]
#: Left, top, right and bottom.
_Box = tuple[float, float, float, float]


def decode(content: bytes, request: DecodeRequest) -> Image.Image:
    """Decodes the chosen frame, upright, of a format that has no module of its own."""
    image = open_checked(content, request)
    is_deep = request.kind == "PNG" and is_deep_png(content)
    if is_deep and not getattr(image, "is_animated", False):
        return _decode_deep_png(content, image, request)
    if frame := request.choose_frame(getattr(image, "n_frames", 1)):
        image.seek(frame)
        request.check_size(*image.size)
    return load_upright(image, request)


def _decode_deep_png(content: bytes, header: Image.Image, request: DecodeRequest) -> Image.Image:
    """Pillow keeps only the high byte of deep colour, which leaves 12-bit pictures black."""
    import imagecodecs

    request.choose_frame(1)
    request.check_size(*header.size, 12)  # The samples, beside Pillow's own copy.
    header.load()  # Finds a cut-off file, and EXIF that comes after the pixels.
    image = from_samples(imagecodecs.png_decode(content), request.scale)
    image.info["icc_profile"] = header.info.get("icc_profile")
    return turned(image, orientation_of(header))


def open_checked(content: bytes, request: DecodeRequest) -> Image.Image:
    """Reads the header alone, and checks the picture's size."""
    image = open_header(content, request)
    request.check_size(*image.size)
    return image


def open_header(content: bytes, request: DecodeRequest) -> Image.Image:
    """Opens the file as the recognised format only: Pillow hands some others to other programs."""
    # Pillow's own limit, twice this number, must not undercut one that was raised.
    if Image.MAX_IMAGE_PIXELS and request.max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = request.max_pixels
    return Image.open(io.BytesIO(content), formats=[request.kind])


def load_upright(image: Image.Image, request: DecodeRequest) -> Image.Image:
    """Loads the pixels and turns them upright, unless the decoder has already done so."""
    image.load()
    upright = turned(image, orientation_of(image))
    if not upright.mode.startswith(("I", "F")):
        return upright
    scaled = from_samples(np.asarray(upright), request.scale)
    scaled.info["icc_profile"] = image.info.get("icc_profile")
    return scaled


def orientation_of(image: Image.Image) -> int:
    """Returns EXIF's orientation, from 1 to 8."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture with damaged EXIF as it is stored.
        return 1


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """Turns a picture upright, from the way that it is stored."""
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def finish(image: Image.Image, preprocessing: Preprocessing | None) -> Pixels:
    """Makes a decoded picture opaque sRGB, at the encoder's size."""
    flat = flatten(image)
    return fit(flat, preprocessing) if preprocessing else np.asarray(flat.convert("RGB"))


def flatten(image: Image.Image) -> Image.Image:
    """Converts to "L" or "RGB", with transparency laid on white."""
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


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Applies a colour profile. Like a viewer, ignores one that is damaged or does not fit."""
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


def least_useful_side(preprocessing: Preprocessing, pixels: int) -> int | None:
    """How far a decoder may shrink the picture: not to the target, so the filter has the last word.

    It holds for both sides, as the picture may still be turned. None means no shrinking.
    """
    if preprocessing.resize == "none":
        return None
    target = preprocessing.shorter_side or max(preprocessing.height, preprocessing.width)
    # The smaller margin lets a phone's photo be decoded at an eighth, for an input of 224 pixels.
    return target * 3 // 2 if pixels > _LARGE_PHOTO else target * 2


def fit(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    """Resizes a grey or RGB image to the [height, width, 3] pixels of the encoder."""
    target = (preprocessing.width, preprocessing.height)
    if preprocessing.resize == "stretch":
        fitted = _resized(image, target, None, preprocessing.resizer)
    elif preprocessing.shorter_side:
        width, height = (
            side * preprocessing.shorter_side // min(image.size) for side in image.size
        )
        fitted = _scale_and_crop(image, (width, height), target, preprocessing.resizer)
    else:
        fitted = _scale_and_crop(image, image.size, target, "pillow")  # Nothing is scaled.
    return np.asarray(fitted if fitted.mode == "RGB" else fitted.convert("RGB"))


def _scale_and_crop(image: Image.Image, scaled: _Size, target: _Size, resizer: str) -> Image.Image:
    """The centre of the image at size `scaled`, padded with black.

    Only the part that is kept is resized: a thin strip, scaled whole, could fill the memory.
    """
    width, left, right = _centre_span(image.width, scaled[0], target[0])
    height, top, bottom = _centre_span(image.height, scaled[1], target[1])
    kept = _resized(image, (width, height), (left, top, right, bottom), resizer)
    if kept.size == target:
        return kept
    padded = Image.new(image.mode, target)
    padded.paste(kept, ((target[0] - width) // 2, (target[1] - height) // 2))
    return padded


def _centre_span(original: int, scaled: int, target: int) -> tuple[int, float, float]:
    """Along one axis: the length that is kept, and where it starts and ends in the original."""
    kept = min(scaled, target)
    start = round((scaled - kept) / 2)  # Rounds as torchvision's CenterCrop does.
    return kept, start * original / scaled, (start + kept) * original / scaled


def _resized(image: Image.Image, size: _Size, box: _Box | None, resizer: str) -> Image.Image:
    """Scales the part `box` of the image, or all of it, to `size`."""
    if resizer == "pillow" or _SIMD_FILTER is None:
        return image.resize(size, _FILTER, box)
    options, resized = _SIMD_FILTER, Image.new(image.mode, size, None)
    if box:
        left, top, right, bottom = box
        options = options.copy()
        options.crop_box = simd.CropBox(left, top, right - left, bottom - top)
    # A new one each time, since threads cannot share its buffers.
    simd.Resizer().resize_pil(image, resized, options)
    return resized
