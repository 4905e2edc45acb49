import io
from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid

from conceptserve_runtime._inputs._images._input import read_image
from tests.support.pictures import CANARY, COLOUR, GREY, dicom, error_of, item, refusal, saved

DEEP = GREY.astype(np.uint16) * 16
# The picture lies in a window from 1000 to 1255; black and white lie far outside it.
WINDOWED = np.select([GREY == 0, GREY == 255], [0, 4000], GREY.astype(int) + 1000).astype(np.int16)
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -2100}
WINDOW = {"WindowCenter": [155.5, 0], "WindowWidth": [511, 9]}
COMPRESSIONS = {
    uid.JPEGExtended12Bit: partial(imagecodecs.jpeg8_encode, level=98, bitspersample=12),
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", bitspersample=12),
    uid.HTJ2KLossless: partial(imagecodecs.htj2k_encode, reversible=True),
}


def compressed(frames, syntax, change=bytes):
    bits = 16 if syntax in (uid.JPEGLSLossless, uid.HTJ2KLossless) else 12
    return dicom(frames, syntax, lambda f: change(COMPRESSIONS[syntax](f)), BitsStored=bits)


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_every_byte_order_is_read_with_or_without_a_preamble(syntax, bare):
    assert error_of(dicom([DEEP], syntax, bare=bare), GREY) < 1


@pytest.mark.parametrize("syntax", COMPRESSIONS, ids=lambda syntax: syntax.keyword)
def test_every_compression_gives_the_chosen_frame(syntax):
    content = compressed([DEEP.T.copy(), DEEP], syntax)
    assert error_of(content, GREY, frame=1) < 1
    assert refusal(content).reason == "IMAGE_HAS_SEVERAL_FRAMES"


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
@pytest.mark.parametrize("syntax", COMPRESSIONS, ids=lambda syntax: syntax.keyword)
def test_a_cut_off_stream_is_never_padded(syntax, ending):
    noise = np.random.default_rng(0).integers(0, 4096, (32, 32), dtype=np.uint16)
    content = compressed([noise], syntax, lambda stream: stream[: len(stream) * 7 // 10] + ending)
    assert refusal(content).reason in ("IMAGE_TRUNCATED", "IMAGE_UNDECODABLE")


def test_jpeg_ls_of_7_bits_is_read():
    content = dicom([GREY >> 1], uid.JPEGLSLossless, imagecodecs.jpegls_encode, BitsStored=7)
    assert error_of(content, GREY) < 1


def test_rle_and_deflate_are_read():
    dataset = pydicom.dcmread(io.BytesIO(dicom([COLOUR])))
    dataset.compress(uid.RLELossless)
    dataset.save_as(file := io.BytesIO())
    assert error_of(file.getvalue(), COLOUR) == 0
    assert error_of(dicom([GREY], uid.DeflatedExplicitVRLittleEndian), GREY) == 0


def test_colour_is_converted_once():
    ybr = pydicom.pixels.convert_color_space(COLOUR, "RGB", "YBR_FULL")
    planes = np.moveaxis(COLOUR, 2, 0).reshape(COLOUR.shape)
    jpeg = partial(saved, kind="JPEG", quality=98, subsampling=1)
    as_jpeg = dicom([COLOUR], uid.JPEGBaseline8Bit, jpeg, PhotometricInterpretation="YBR_FULL_422")
    assert error_of(dicom([ybr], PhotometricInterpretation="YBR_FULL"), COLOUR) < 1
    assert error_of(dicom([planes], PlanarConfiguration=1), COLOUR) == 0
    assert error_of(as_jpeg, COLOUR) < 3


@pytest.mark.parametrize("scale", [1, 257])
def test_a_palette_gives_its_colours(scale):
    ramp = np.arange(256)
    tables = {"Red": ramp, "Green": 0 * ramp, "Blue": 255 - ramp}
    elements = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour, table in tables.items():
        elements[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        elements[f"{colour}PaletteColorLookupTableData"] = (scale * table).astype("<u2").tobytes()
    assert error_of(dicom([GREY], **elements), COLOUR * np.uint8([1, 0, 1])) == 0


def test_transforms_are_found_wherever_they_sit():
    rescale = {"PixelValueTransformationSequence": [item(**RESCALE)]}
    window = {"FrameVOILUTSequence": [item(**WINDOW)]}
    wrong = {"FrameVOILUTSequence": [item(WindowCenter=0, WindowWidth=2)]}
    table = item(LUTDescriptor=[256, 1000, 16], LUTData=np.arange(256) * 257)
    negative = item(LUTDescriptor=[511, -100, 12], LUTData=np.linspace(0, 4095, 511))
    for elements in (
        RESCALE | WINDOW,
        {"SharedFunctionalGroupsSequence": [item(**rescale, **window)]},
        {
            "SharedFunctionalGroupsSequence": [item(**rescale)],
            "PerFrameFunctionalGroupsSequence": [item(**wrong), item(**window)],
        },
        {"ModalityLUTSequence": [table]},
        {"VOILUTSequence": [table]},
        RESCALE | {"VOILUTSequence": [negative]},
    ):
        assert error_of(dicom([WINDOWED.T, WINDOWED], **elements), GREY, frame=1) < 0.6, elements


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_a_window_is_the_standards(function):
    content = dicom([GREY], WindowCenter=100, WindowWidth=20, VOILUTFunction=function)
    expected = pydicom.pixels.apply_windowing(GREY, pydicom.dcmread(io.BytesIO(content)))
    assert np.abs(read_image(content, None)[..., 0] - expected).max() < 0.51


@pytest.mark.parametrize(
    "elements",
    [
        {"PhotometricInterpretation": "MONOCHROME1"},
        {"PresentationLUTShape": "INVERSE"},
        {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
        {"RescaleSlope": -1, "RescaleIntercept": 0, "WindowCenter": "", "WindowWidth": ""},
        {
            "PresentationLUTSequence": [
                item(LUTDescriptor=[256, 0, 8], LUTData=255 - np.arange(256))
            ]
        },
    ],
)
def test_an_inverse_picture_is_inverted_once(elements):
    assert error_of(dicom([DEEP], **elements), 255 - GREY) < 1


def test_the_sign_is_extended_and_padding_does_not_set_the_range():
    signed = DEEP.astype(np.int16) - 2048
    assert error_of(dicom([signed & 0x0FFF], BitsStored=12), GREY) < 1
    signed[0, 0] = -30000
    assert error_of(dicom([signed], PixelPaddingValue=-30000), GREY) < 1


def test_frames_that_the_header_forgets_still_need_a_choice():
    assert "3 frames" in refusal(dicom([GREY] * 3, NumberOfFrames=None)).message


def test_a_cut_off_file_is_refused_even_if_its_first_frame_is_whole():
    assert refusal(dicom([GREY] * 3)[:-100], frame=0).reason == "IMAGE_TRUNCATED"


def test_the_size_is_refused_from_the_header():
    assert refusal(dicom([GREY], Rows=20_000, Columns=20_000)).reason == "IMAGE_TOO_LARGE"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_header_value_is_shown(capfd, caplog):
    caplog.set_level(0)
    valid = dicom([DEEP], WindowCenter="12345678", WindowWidth=9)
    files = [
        dicom([DEEP], PhotometricInterpretation="CANARY"),
        valid.replace(b"12345678", b"CANARY12"),
        valid.replace(uid.ExplicitVRLittleEndian.encode(), CANARY.encode().ljust(19)),
    ]
    caplog.clear()
    errors = [refusal(content) for content in files]
    shown = repr([(vars(error), error.__cause__) for error in errors])
    assert "CANARY" not in shown + caplog.text + "".join(capfd.readouterr())
