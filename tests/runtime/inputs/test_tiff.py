"""TIFF as its many writers lay it out."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from conceptserve_runtime._inputs._images._input import measure_image, read_image
from tests.support.pictures import COLOUR, FIRST_EDITION, GREY, error_of, refusal, tiff

ALPHA = GREY.T
PALETTE = np.stack([np.arange(256), 255 - np.arange(256), np.arange(256) // 2]).astype(np.uint16)
INKS = np.dstack([255 - COLOUR, 0 * GREY])
GDAL_NODATA = 42113
HAS_DATA = np.arange(32) >= 4  # Of each column.


def on_white(pixels):
    covered = np.atleast_3d(pixels) * (ALPHA[..., None] / 255) + (255 - ALPHA[..., None])
    return covered.squeeze().round().astype(np.uint8)


#: The stored samples, how they are described, and the picture that they mean.
KINDS = {
    "grey": (GREY, {}, GREY),
    "white is zero": (GREY, {"photometric": "miniswhite"}, 255 - GREY),
    "grey and alpha": (
        np.dstack([GREY, ALPHA]),
        {"photometric": "minisblack", "extrasamples": ["unassalpha"]},
        on_white(GREY),
    ),
    "RGB": (COLOUR, {"photometric": "rgb"}, COLOUR),
    "RGBA": (np.dstack([COLOUR, ALPHA]), {"photometric": "rgb"}, on_white(COLOUR)),
    "premultiplied": (
        np.dstack([(COLOUR * (ALPHA[..., None] / 255)).round().astype(np.uint8), ALPHA]),
        {"photometric": "rgb", "extrasamples": ["assocalpha"]},
        on_white(COLOUR),
    ),
    "CMYK": (INKS, {"photometric": "separated"}, COLOUR),
    "CMYK and alpha": (
        np.dstack([INKS, ALPHA]),
        {"photometric": "separated", "extrasamples": ["unassalpha"]},
        on_white(COLOUR),
    ),
    "YCbCr": (
        np.asarray(Image.fromarray(COLOUR).convert("YCbCr")),
        {"photometric": "ycbcr", "subsampling": (1, 1)},
        COLOUR,
    ),
}
LAYOUTS = {
    "big-endian BigTIFF": {"bigtiff": True, "byteorder": ">", "compression": "zlib"},
    "planes": {"planarconfig": "separate"},
    "compressed planes": {"planarconfig": "separate", "compression": "lzw", "tile": (16, 16)},
}


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_kind_is_read_in_every_layout_by_every_bundle(kind, layout, deep):
    samples, described, expected = kind
    options = {"planarconfig": "contig"} | described | layout
    if samples.ndim == 2:
        del options["planarconfig"]
    elif options["planarconfig"] == "separate":
        samples = np.moveaxis(samples, 2, 0)
    content = tiff(samples.astype(np.uint16) * 257 if deep else samples, **options)
    assert error_of(content, expected) < 1.5
    assert error_of(content, expected, FIRST_EDITION) < 1.5


@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize("compression", ["jpeg2000", "jpegxl", "jpegxr", "lerc", "png", "webp"])
def test_compressions_beyond_pillows_are_read(compression, tile):
    assert error_of(tiff(COLOUR, compression=compression, tile=tile), COLOUR) < 2


def test_jpeg_in_a_big_endian_bigtiff_is_converted_once():
    content = tiff(COLOUR, compression="jpeg", subsampling=(1, 1), bigtiff=True, byteorder=">")
    assert error_of(content, COLOUR) < 3


@pytest.mark.parametrize("compression", [None, "jpeg2000"])
@pytest.mark.parametrize("scale", [1, 257])
def test_a_palette_gives_its_colours_with_entries_of_either_size(scale, compression):
    content = tiff(GREY, photometric="palette", colormap=PALETTE * scale, compression=compression)
    assert error_of(content, PALETTE.T[GREY].astype(np.uint8), FIRST_EDITION) == 0


def test_one_bit_a_pixel_fills_the_range():
    content = tiff(GREY > 99, photometric="miniswhite", bigtiff=True, byteorder=">")
    assert error_of(content, np.where(GREY > 99, 0, 255).astype(np.uint8)) == 0


def test_a_page_that_pillow_cannot_reach_is_chosen_and_turned():
    first = (GREY, {"compression": "jpeg2000"})
    second = (np.rot90(COLOUR), {"extratags": [(274, "H", 1, 6)]})
    assert error_of(tiff(first, second), COLOUR, frame=1) == 0


def test_a_slides_unmarked_levels_are_not_frames():
    whole = (COLOUR, {"tile": (16, 16)})
    assert error_of(tiff(whole, COLOUR[::2, ::2], COLOUR[::4, ::4]), COLOUR) == 0
    assert refusal(tiff(whole, COLOUR[:8, :16])).reason == "IMAGE_HAS_SEVERAL_FRAMES"


def test_the_picture_beneath_a_thumbnail_is_read():
    content = tiff((255 - GREY, {"subfiletype": 1, "subifds": 1}), GREY)
    assert error_of(content, GREY) == 0
    assert error_of(content, 255 - GREY, FIRST_EDITION) == 0


def with_gaps(dtype, marker, text):
    samples = np.where(HAS_DATA, GREY.astype(dtype) * 16, np.array(marker, dtype))
    samples[0, -1] = 0
    return tiff(samples, extratags=[(GDAL_NODATA, "s", 0, text)] if text else [])


@pytest.mark.parametrize(
    "gaps",
    [
        (np.float32, -9999, "-9999"),
        (np.float32, -99.9, "-99.9"),
        (np.float32, np.finfo(np.float32).min, "-3.40282e+38"),
        (np.float32, np.nan, "nan"),
        (np.float64, np.nan, None),
        (np.int16, -32768, "-32768"),
        (np.uint16, 65535, "65535.0"),
    ],
    ids=str,
)
def test_pixels_with_no_data_are_black_and_set_no_range(gaps):
    content, expected = with_gaps(*gaps), GREY * HAS_DATA
    expected[0, -1] = 0
    assert error_of(content, expected) < 1
    found = measure_image(content)
    assert 0 <= found.low < found.high <= 4080


def test_the_first_edition_takes_the_marker_for_data():
    seen = read_image(with_gaps(np.float32, -4080, "-4080"), FIRST_EDITION)
    assert seen[0, -1, 0] == 128


def test_a_picture_with_no_data_at_all_is_refused():
    content = tiff(np.full((4, 4), -1, np.int16), extratags=[(GDAL_NODATA, "s", 0, "-1")])
    assert "none of its pixels has data" in refusal(content).message


def test_limits_and_damage_are_found_before_tifffile_decodes():
    content = tiff(COLOUR, compression="jpeg2000", tile=(16, 16))
    assert refusal(content, max_pixels=1000).reason == "IMAGE_TOO_LARGE"
    assert refusal(content[:-20]).reason == "IMAGE_TRUNCATED"
    with tifffile.TiffFile(file := io.BytesIO(content)) as opened:
        opened.pages[0].tags["ImageLength"].overwrite(64)
    assert refusal(file.getvalue()).reason == "IMAGE_UNDECODABLE"
