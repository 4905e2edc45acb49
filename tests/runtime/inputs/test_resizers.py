"""The SIMD resizer, and Pillow, which stands in for it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._inputs._images import _pillow
from conceptserve_runtime._inputs._images._pillow import fit

SIDES = st.integers(1, 200)


def noise(width, height, mode="RGB"):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(pixels).convert(mode)


@given(
    st.builds(noise, SIDES, SIDES, st.sampled_from(["RGB", "L"])),
    st.tuples(st.integers(8, 64), st.integers(8, 64)),
    st.sampled_from(["stretch", "shorter_side", "none"]),
    st.integers(8, 80),
)
def test_the_two_agree_to_about_one_grey_level(image, size, resize, shorter_side):
    settings = {"height": size[0], "width": size[1], "resize": resize}
    settings |= {"shorter_side": shorter_side} if resize == "shorter_side" else {}
    pillow, simd = (fit(image, Preprocessing(**settings, resizer=r)) for r in ("pillow", "simd"))
    assert pillow.shape == simd.shape == (*size, 3)
    difference = np.abs(pillow.astype(int) - simd)
    assert difference.max() <= (2 if resize == "shorter_side" else 1)
    assert (difference > 1).mean() < 0.02


def test_a_model_that_names_no_resizer_gets_pillows_very_pixels():
    pytest.importorskip("cykooz_resizer", reason="It has no wheel for this machine.")
    image, unnamed = noise(150, 110), Preprocessing(height=32, width=32)
    exact = np.asarray(image.resize((32, 32), Image.Resampling.BILINEAR))
    assert np.array_equal(fit(image, unnamed), exact)
    assert not np.array_equal(fit(image, unnamed.model_copy(update={"resizer": "simd"})), exact)


def test_pillow_stands_in_where_the_other_is_not_installed(monkeypatch):
    monkeypatch.setattr(_pillow, "_SIMD_FILTER", None)
    image = noise(150, 110)
    fitted = fit(image, Preprocessing(height=32, width=32, resizer="simd"))
    assert np.array_equal(fitted, image.resize((32, 32), Image.Resampling.BILINEAR))
