import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms

from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_runtime._common._errors import InvalidInputError
from conceptserve_runtime._inputs._images._input import read_image

SMALL = Preprocessing(height=12, width=16)
FORMATS = ["JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF"]


def picture(width=64, height=48):
    """Smooth, and unlike itself under every turn and flip."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return Image.fromarray((255 * np.stack([x, y, 1 - x * y], axis=-1)).astype(np.uint8))


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(content, image, preprocessing=SMALL):
    expected = read_image(saved(image), preprocessing).astype(int)
    return np.abs(read_image(content, preprocessing) - expected).mean()


def refusal(content, **options):
    with pytest.raises(InvalidInputError) as caught:
        read_image(content, SMALL, **options)
    assert caught.value.field == "image"
    return caught.value


def test_stretching_is_pillows_bilinear_resize():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8))
    expected = noise.resize((16, 12), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(read_image(saved(noise), SMALL), expected)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_picture(kind):
    assert distance(saved(picture(), kind), picture()) < 4


@pytest.mark.parametrize("mode", ["L", "P", "CMYK", "1"])
def test_every_pixel_format_gives_three_channels(mode):
    image = picture().convert(mode)
    assert distance(saved(image, "TIFF"), image.convert("RGB")) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "store"),
    [
        (2, np.fliplr),
        (3, lambda pixels: np.rot90(pixels, 2)),
        (4, np.flipud),
        (5, lambda pixels: pixels.swapaxes(0, 1)),
        (6, np.rot90),
        (7, lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1)),
        (8, lambda pixels: np.rot90(pixels, -1)),
    ],
)
def test_orientation_is_applied_once(kind, orientation, store):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(store(np.asarray(picture())))
    assert distance(saved(stored, kind, exif=exif), picture()) < 4


def test_transparency_lies_on_white():
    half_clear = Image.new("RGBA", (4, 4), (0, 0, 0, 51))
    clear_entry = Image.new("P", (4, 4), 0)
    assert (read_image(saved(half_clear), SMALL) == 204).all()
    assert (read_image(saved(clear_entry, transparency=0), SMALL) == 255).all()


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(np.uint16, 0, 65535), (np.uint16, 0, 4095), (np.float32, 0, 1), (np.int32, -1000, 3000)],
)
def test_deep_grey_is_scaled_and_not_clipped(dtype, low, high):
    ramp = np.tile(np.linspace(0, 1, 64), (48, 1))
    deep = Image.fromarray((low + ramp * (high - low)).astype(dtype))
    assert distance(saved(deep, "TIFF"), Image.fromarray((ramp * 255).astype(np.uint8))) < 1


def test_a_colour_profile_is_converted_to_srgb():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = srgb.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    swapped = renamed.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    stored = Image.fromarray(np.asarray(picture())[..., ::-1])
    assert distance(saved(stored, icc_profile=swapped), picture()) < 2
    assert distance(saved(picture(), icc_profile=b"not a profile"), picture()) == 0


def test_a_large_jpeg_looks_like_its_full_decode():
    content = saved(picture(1001, 603), "JPEG", quality=95)
    assert distance(content, Image.open(io.BytesIO(content))) < 2


def test_a_jpeg_under_four_times_the_target_is_decoded_in_full():
    content = saved(picture(63, 63), "JPEG")
    assert distance(content, Image.open(io.BytesIO(content))) == 0


def test_shorter_side_scales_then_crops_the_centre():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 90, 3), dtype=np.uint8))
    preprocessing = Preprocessing(height=16, width=16, resize="shorter_side", shorter_side=20)
    expected = noise.resize((45, 20), Image.Resampling.BILINEAR).crop((14, 2, 30, 18))
    np.testing.assert_allclose(read_image(saved(noise), preprocessing), expected, atol=1)


def test_no_resize_crops_and_pads_with_black():
    pixels = read_image(saved(picture(8, 2)), Preprocessing(height=4, width=4, resize="none"))
    np.testing.assert_array_equal(pixels[1:3], np.asarray(picture(8, 2))[:, 2:6])
    assert not pixels[[0, 3]].any()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    sides=st.lists(st.integers(1, 70), min_size=5, max_size=5),
    resize=st.sampled_from(["stretch", "shorter_side", "none"]),
)
def test_any_size_fits_any_target(sides, resize):
    shorter_side = sides[4] if resize == "shorter_side" else None
    target = Preprocessing(
        height=sides[2], width=sides[3], resize=resize, shorter_side=shorter_side
    )
    pixels = read_image(saved(Image.new("L", sides[:2], 200)), target)
    assert (pixels.shape, pixels.dtype, pixels.max()) == ((*sides[2:4], 3), np.uint8, 200)


def test_what_is_no_picture_is_refused():
    assert refusal(b"").reason == "IMAGE_EMPTY"
    assert refusal(b"<html>Not found</html>").reason == "IMAGE_UNDECODABLE"
    assert refusal(saved(Image.new("F", (2, 2), np.nan), "TIFF")).reason == "IMAGE_UNDECODABLE"


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_off_file_is_never_padded(kind):
    content = saved(picture(200, 200), kind)
    reason = refusal(content[: len(content) * 7 // 10]).reason
    assert reason == "IMAGE_TRUNCATED" or kind in ("WEBP", "AVIF")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(12_000, 9_000), (60_000, 60_000), (70_000, 1)])
def test_an_oversized_picture_is_refused_from_its_header(size):
    content = saved(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", *size) + content[24:29]
    error = refusal(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    assert error.reason == "IMAGE_TOO_LARGE"
    assert "100 megapixels" in error.message


def test_the_pixel_limit_can_be_lowered():
    assert refusal(saved(picture(10, 10)), max_pixels=99).reason == "IMAGE_TOO_LARGE"


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG"])
def test_several_frames_are_refused(kind):
    content = saved(picture(), kind, save_all=True, append_images=[picture().rotate(180)])
    assert refusal(content).reason == "IMAGE_HAS_SEVERAL_FRAMES"


def test_a_cameras_preview_is_not_a_second_frame():
    content = saved(picture(), "MPO", save_all=True, append_images=[picture(8, 6)])
    assert distance(content, picture()) < 4


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    kind=st.sampled_from(FORMATS),
    changes=st.dictionaries(st.integers(0, 400), st.integers(0, 255), min_size=1, max_size=4),
)
def test_a_damaged_file_gives_pixels_or_a_clear_error(kind, changes):
    content = bytearray(saved(picture(16, 12), kind))
    for position, byte in changes.items():
        content[position % len(content)] = byte
    try:
        outcome = read_image(bytes(content), SMALL, max_pixels=10_000).shape
    except InvalidInputError as error:
        outcome = error.field
    assert outcome in ((12, 16, 3), "image")
