"""Deep pictures are scaled by a range that training fixed."""

import imagecodecs
import numpy as np
import pytest
from pydantic import ValidationError

from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle._preprocessing import Preprocessing, SampleRange
from conceptserve_runtime._inputs._images._input import (
    measure_image,
    measure_pixels,
    read_image,
    read_pixels,
)
from conceptserve_runtime._inputs._images._ranges import fit_ranges
from tests.support.pictures import COLOUR, GREY, dicom, saved, tiff

RAMP = GREY / 255
FULL = GREY.astype(np.uint16) * 257
WRITERS = {
    "png": lambda share: saved((share * 65535).astype(np.uint16)),
    "colour png": lambda share: imagecodecs.png_encode(np.dstack([share * 4095] * 3).astype("u2")),
    "int16 tiff": lambda share: tiff((share * 4000 - 1000).astype(np.int16)),
    "uint32 tiff": lambda share: tiff((share * (2**20 - 1)).astype(np.uint32)),
    "float tiff": lambda share: tiff((share * 37).astype(np.float32)),
    "dicom": lambda share: dicom([(share * 4095).astype(np.uint16)]),
    "colour dicom": lambda share: dicom([np.dstack([share * 4095] * 3).astype(np.uint16)]),
    "rescaled dicom": lambda share: dicom(
        [(share * 3000).astype(np.uint16)], RescaleSlope=0.5, RescaleIntercept=-1024
    ),
}


def trained_on(*pictures):
    found = (measure_image(p) if isinstance(p, bytes) else measure_pixels(p) for p in pictures)
    ranges = fit_ranges(filter(None, found))
    return Preprocessing(height=32, width=32, edition=2, sample_ranges=ranges)


def distance(picture, preprocessing, expected):
    read = read_image if isinstance(picture, bytes) else read_pixels
    return np.abs(read(picture, preprocessing)[..., 0] - np.asarray(expected, float)).max()


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_dim_picture_stays_dim(write):
    dim, bright = write(RAMP / 16), write(RAMP)
    model = trained_on(dim, bright)
    assert distance(dim, model, GREY / 16) < 1.6
    assert distance(bright, model, GREY) < 1.6


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_the_first_edition_scales_each_picture_by_its_own_range(write):
    released = Preprocessing.model_validate_json('{"height": 32, "width": 32}')
    assert distance(write(RAMP / 16), released, GREY) < 1.6


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32])
def test_raw_pixels_go_by_the_range_of_files_of_another_type(dtype):
    model = trained_on(dicom([FULL >> 4], BitsStored=12))
    assert distance((RAMP * 1023).astype(dtype), model, GREY / 4) < 1


def test_values_beyond_the_range_are_clipped():
    model = trained_on(FULL >> 4)
    assert distance(FULL >> 3, model, np.minimum(2.0 * GREY, 255)) <= 1


def test_hot_and_dead_pixels_do_not_set_the_range():
    hot, dead = FULL >> 4, RAMP.astype(np.float32)
    hot[3, 3], dead[5, 5] = 65535, -1e9
    assert trained_on(hot, dead).sample_ranges == (
        SampleRange(kind="16-bit", low=0, high=4095),
        SampleRange(kind="float", low=0, high=1),
    )


def test_a_narrow_band_far_from_zero_keeps_its_contrast():
    thermal = GREY.astype(np.uint16) * 4 + 29000
    assert distance(thermal, trained_on(thermal), GREY) < 1.6


def test_each_kind_in_a_mixed_set_has_its_own_range():
    pictures = [
        saved(GREY),
        saved(FULL),
        tiff(RAMP.astype(np.float32)),
        dicom([FULL >> 6], BitsStored=10),
    ]
    model = trained_on(*pictures)
    assert max(distance(picture, model, GREY) for picture in pictures) <= 1


def test_ct_files_share_a_range_however_they_store_their_units():
    units = GREY.astype(np.int16) * 8 - 1024
    unsigned = dicom([(units + 1024).astype(np.uint16)], BitsStored=12, RescaleIntercept=-1024)
    model = trained_on(unsigned, dicom([units // 2], Modality="CT"))
    assert distance(dicom([units], Modality="CT"), model, GREY) < 1.6


def test_pictures_of_8_bits_or_with_a_window_need_no_range():
    windowed = dicom([FULL], WindowCenter=32768, WindowWidth=65536)
    assert trained_on(saved(COLOUR, "JPEG"), tiff(GREY), windowed, GREY).sample_ranges == ()
    assert distance(windowed, trained_on(FULL >> 4), GREY) < 1


@pytest.mark.parametrize(
    "picture",
    [
        FULL // 16,
        saved(FULL // 16),
        (FULL // 16).astype(np.int16) + np.int16(-32768),
        tiff(FULL >> 8, extratags=[(281, "H", 1, 4095)]),
        tiff(FULL // 16, extratags=[(281, "H", 1, 4000)]),
        dicom([FULL >> 8], BitsStored=12),
        dicom([FULL >> 8], BitsStored=12, RescaleIntercept=-1024),
        (RAMP / 16).astype(np.float32),
        (GREY / 16).astype(np.float32),
    ],
    ids=range(9),
)
def test_a_model_of_8_bit_pictures_goes_by_the_type_or_the_header(picture):
    assert distance(picture, trained_on(saved(GREY)), GREY / 16) < 1


def test_floats_that_nothing_gives_a_range_fill_it():
    assert distance((RAMP * 900 - 400).astype(np.float32), trained_on(GREY), GREY) < 1


def test_a_fixed_range_does_not_hide_pixels_that_are_not_numbers():
    model = trained_on(RAMP.astype(np.float32))
    with pytest.raises(ConceptError, match="not finite"):
        read_pixels(np.full((4, 4), np.nan, np.float32), model)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sample_ranges": []}, "first `edition`"),
        ({"edition": 3}, "edition"),
        ({"edition": 2, "sample_ranges": [{"kind": "float", "low": 1, "high": 0}]}, "above"),
    ],
)
def test_rules_that_make_no_sense_are_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        Preprocessing(height=1, width=1, **fields)
