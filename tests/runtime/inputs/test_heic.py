"""HEIC, with each library that may be installed."""

import sys

import pillow_heif
import pytest
from PIL import Image

from tests.support.environments import run

READ = """
import pathlib, sys
sys.modules.update(dict.fromkeys(sys.argv[2:]))  # As if they were not installed.
from conceptserve_runtime import ConceptError
from conceptserve_runtime._inputs._images._input import decode
from conceptserve_runtime._inputs._images._formats import MAX_PIXELS, DecodeRequest
request = DecodeRequest("HEIC", None, None, MAX_PIXELS)
try:
    pixels = decode(pathlib.Path(sys.argv[1]).read_bytes(), request)
    print(*(name for name in ("pillow_heif", "pi_heif") if sys.modules.get(name)))
    print(*pixels.shape, *pixels.mean(axis=(0, 1)))
except ConceptError as error:
    print(error.reason, error.message)
"""


@pytest.fixture
def photograph(tmp_path):
    picture = pillow_heif.from_pillow(Image.new("RGB", (96, 64), (200, 40, 90)))
    picture.save(tmp_path / "red.heic", quality=95)
    return tmp_path / "red.heic"


@pytest.mark.parametrize(("absent", "used"), [((), "pillow_heif"), (["pillow_heif"], "pi_heif")])
def test_the_maintained_library_is_taken_if_it_is_there(photograph, absent, used):
    loaded, figures = run(sys.executable, "-c", READ, photograph, *absent).splitlines()
    assert loaded == used
    assert list(map(float, figures.split())) == pytest.approx([64, 96, 3, 200, 40, 90], abs=2)


def test_with_neither_the_file_is_unsupported(photograph):
    said = run(sys.executable, "-c", READ, photograph, "pillow_heif", "pi_heif")
    assert said.startswith("IMAGE_UNSUPPORTED")
    assert "`heic` extra" in said
