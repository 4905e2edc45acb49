"""Deep samples, frames, raw pixels, and files that are damaged."""

import io
import os
import random
import signal
import subprocess
import sys
import threading

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from pydicom import uid

from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_runtime._inputs._images import _isolation
from conceptserve_runtime._inputs._images._input import read_image, read_pixels
from tests.support.pictures import COLOUR, GREY, dicom, error_of, refusal, saved, tiff

SMALL = Preprocessing(height=16, width=16)
NOISE = np.random.default_rng(0).integers(0, 256, (48, 48, 3), dtype=np.uint8)
END = b"\xff\xd9"
DEPTHS = [
    (np.uint16, 0, 65535),
    (np.uint16, 0, 4095),
    (np.int16, -2000, 3000),
    (np.float32, 0, 1),
    (np.int8, -128, 127),
    (np.uint32, 0, 4e9),
    (np.float16, 0, 1),
    (np.float64, -1e-6, 1e-6),
]


def deepened(pixels, dtype, low, high):
    return (low + pixels / 255 * (high - low)).astype(dtype)


def reason(content, **options):
    return refusal(content, SMALL, **options).reason


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("depth", DEPTHS, ids=str)
def test_deep_tiffs_fill_the_range(depth, pixels):
    kind = "rgb" if pixels.ndim == 3 else "minisblack"
    assert error_of(tiff(deepened(pixels, *depth), photometric=kind, compression="lzw"), pixels) < 1


def test_deep_tiffs_keep_their_layout_polarity_and_orientation():
    deep, grey = deepened(COLOUR, *DEPTHS[1]), deepened(GREY, *DEPTHS[0])
    planes = tiff(
        np.moveaxis(deep, 2, 0), photometric="rgb", planarconfig="separate", tile=(16, 16)
    )
    assert error_of(planes, COLOUR) < 1
    assert error_of(tiff(grey, photometric="miniswhite"), 255 - GREY) < 1
    assert error_of(tiff(np.rot90(grey), extratags=[(274, "H", 1, 6)]), GREY) < 1


@pytest.mark.parametrize("write", [imagecodecs.png_encode, lambda a: tiff(a, photometric="rgb")])
def test_twelve_bit_colour_with_alpha_lies_on_white(write):
    alpha = np.where(GREY < 128, 65535, 0).astype(np.uint16)
    content = write(np.dstack([deepened(COLOUR, *DEPTHS[1]), alpha]))
    assert error_of(content, np.where(alpha[..., None] > 0, COLOUR, 255)) < 1


def test_a_grey_profile_and_a_linear_srgb_profile_are_applied():
    linear = (255 * (GREY / 255) ** 2.2).round().astype(np.uint8)
    grey = imagecodecs.cms_profile("gray", whitepoint=[0.3457, 0.3585, 1], gamma=1.0)
    primaries = [0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1]
    rgb = imagecodecs.cms_profile(
        "rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=1.0
    ).replace("RGB b".encode("utf-16-be"), "sRGB ".encode("utf-16-be"))
    assert ImageCms.getProfileDescription(io.BytesIO(rgb)).startswith("sRGB")
    assert error_of(saved(linear, icc_profile=grey), GREY) < 4
    assert error_of(saved(np.dstack([linear] * 3), icc_profile=rgb), GREY) < 4


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
def test_a_frame_is_chosen_in_any_format(kind):
    content = saved(255 - GREY, kind, save_all=True, append_images=[Image.fromarray(GREY)])
    assert error_of(content, 255 - GREY, frame=0) < 3
    assert error_of(content, GREY, frame=1) < 3
    assert reason(content) == "IMAGE_HAS_SEVERAL_FRAMES"
    assert reason(content, frame=2) == reason(content, frame=-1) == "FRAME_OUT_OF_RANGE"


def test_a_single_picture_is_frame_0():
    assert error_of(saved(GREY), GREY, frame=np.int64(0)) == 0
    assert reason(saved(GREY, "JPEG"), frame=1) == "FRAME_OUT_OF_RANGE"


def test_thumbnails_and_pyramid_levels_are_not_pages():
    small = (GREY[::4, ::4], {"subfiletype": 1})
    assert error_of(tiff(small, GREY, small, small), GREY) == 0
    assert error_of(tiff(GREY.T, small, GREY), GREY, frame=1) == 0


def test_a_tiff_that_lost_its_second_page_is_not_a_single_picture():
    content = tiff(GREY, GREY)
    assert reason(content[: tifffile.TiffFile(io.BytesIO(content)).pages[1].offset]) == (
        "IMAGE_TRUNCATED"
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 2}],
    ids=str,
)
def test_a_jpeg_cut_anywhere_is_refused_even_with_an_end_marker(options):
    content = saved(NOISE, "JPEG", **options)
    assert error_of(content + b"more" + END, np.asarray(Image.open(io.BytesIO(content)))) == 0
    for length in range(content.index(b"\xff\xda") + 20, len(content) - 20, 23):
        assert reason(content[:length] + END) in ("IMAGE_TRUNCATED", "IMAGE_UNDECODABLE"), length


def test_a_lossless_jpeg_is_read_for_a_small_input():
    large = GREY.repeat(8, axis=0).repeat(8, axis=1)
    content = imagecodecs.jpeg8_encode(large, lossless=True)
    np.testing.assert_array_equal(read_image(content, SMALL), read_image(saved(large), SMALL))


def test_a_cut_off_gif_or_png_with_its_ending_is_refused():
    for kind, ending in (("GIF", 2), ("PNG", 12)):
        content = saved(NOISE, kind)
        assert reason(content[: len(content) * 7 // 10] + content[-ending:]).startswith("IMAGE_")


@pytest.mark.parametrize("pixels", [GREY, GREY[..., None], COLOUR, COLOUR[::-1, ::-1]])
@pytest.mark.parametrize("depth", [(np.uint8, 0, 255), *DEPTHS[:4]], ids=str)
def test_raw_pixels_are_read_as_their_file_is(depth, pixels):
    samples = deepened(pixels, *depth)
    file = tiff(samples.squeeze(), photometric="rgb" if samples.shape[2:] == (3,) else None)
    np.testing.assert_array_equal(read_pixels(samples, SMALL), read_image(file, SMALL))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.zeros((3, 8, 8), np.uint8), "shape"),
        (np.zeros((0, 8), np.uint8), "shape"),
        (np.zeros((8, 8), np.int64), "int64"),
        (np.full((8, 8), np.nan, np.float32), "not finite"),
        (np.zeros((11, 10), np.uint8), "max_pixels is 100"),
    ],
)
def test_bad_raw_pixels_are_refused(array, expected):
    with pytest.raises(ConceptError, match=expected) as caught:
        read_pixels(array, SMALL, max_pixels=100)
    assert (caught.value.reason == "PIXELS_INVALID") == (expected in ("shape", "int64"))


def test_damaged_files_give_pixels_or_a_clear_error_and_print_nothing(capfd):
    deep = deepened(GREY, *DEPTHS[0])
    files = [
        dicom([deep], WindowCenter=9, WindowWidth=99),
        dicom([deep], uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        dicom([GREY], uid.JPEGLosslessSV1, lambda a: imagecodecs.jpeg8_encode(a, lossless=True)),
        tiff(deep, compression="lzw"),
        saved(COLOUR, "TIFF", compression="jpeg"),
        saved(COLOUR, "JPEG", progressive=True),
        saved(deep),
    ]
    draws, reasons = random.Random(0), set()
    for whole in files * 20:
        content = bytearray(whole)
        for _ in range(draws.randint(1, 3)):
            content[draws.randrange(min(len(content), 800))] = draws.randrange(256)
        try:
            assert read_image(content, SMALL, max_pixels=10**5).shape == (16, 16, 3)
        except ConceptError as error:
            reasons.add(error.code)
    assert reasons == {"INVALID_ARGUMENT"}
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_decoder_that_crashes_hangs_or_has_left_costs_at_most_one_file(monkeypatch):
    content = saved(GREY, "BMP")

    def working_helper():
        assert error_of(content, GREY) == 0
        return _isolation._pool.idle[-1].process

    left = working_helper()
    left.kill()
    left.wait()

    crashing, receive = working_helper(), _isolation.receive
    taken = threading.Event()

    def crash_after_taking_the_file(pipe):
        if not taken.is_set():
            taken.set()
            return receive(pipe)
        crashing.send_signal(signal.SIGSEGV)
        raise EOFError

    with monkeypatch.context() as patch:
        patch.setattr(_isolation, "receive", crash_after_taking_the_file)
        assert reason(content) == "IMAGE_UNDECODABLE"

    hanging = working_helper()
    os.kill(hanging.pid, signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(_isolation, "TIME_LIMIT_S", 0.05)
        with pytest.raises(ConceptError, match=r"limit of 0\.05 seconds"):
            read_image(content, SMALL)
    assert hanging.returncode is not None
    assert working_helper() is not hanging


@pytest.mark.slow
def test_the_large_decoders_stay_out_of_the_callers_process(tmp_path):
    (tmp_path / "scan").write_bytes(dicom([GREY]))
    script = (
        "import sys; from conceptserve_runtime._inputs import read_image;"
        "read_image(open(sys.argv[1], 'rb').read(), None); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "scan"], text=True)
    large = {"pydicom", "gdcm", "pi_heif", "pillow_heif", "tifffile", "imagecodecs"}
    assert not large & set(modules.split())


@pytest.mark.parametrize("kills", [1, 2])
def test_a_decoder_that_is_killed_says_nothing_about_the_file(monkeypatch, kills):
    content, ask, killed = saved(GREY, "BMP"), _isolation._Helper.ask, []
    _isolation._pool.stop()

    def kill_first(helper, *job):
        if len(killed) < kills:
            killed.append(helper.process.kill())
        return ask(helper, *job)

    monkeypatch.setattr(_isolation._Helper, "ask", kill_first)
    if kills == 2:
        with pytest.raises(ConceptError, match="try again") as raised:
            read_image(content, SMALL)
        assert (raised.value.code, raised.value.reason) == ("UNAVAILABLE", "DECODER_KILLED")
    assert error_of(content, GREY) == 0


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_picture_scaled_in_bands_is_the_same(monkeypatch, channels):
    samples = np.random.default_rng(0).integers(0, 4096, (37, 20, channels), np.uint16)
    whole = read_pixels(samples, SMALL)
    monkeypatch.setattr("conceptserve_runtime._inputs._images._depth._BAND_PIXELS", 100)
    np.testing.assert_array_equal(read_pixels(samples, SMALL), whole)
