"""DICOM's lookup tables, shutters and pixel shapes."""

import numpy as np
import pytest
from pydicom import uid
from pydicom.pixels import pack_bits

from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_runtime._inputs._images._input import read_image
from tests.support.pictures import COLOUR, FIRST_EDITION, GREY, dicom, error_of, item, refusal

CURVE = (255 * np.linspace(0, 1, 256) ** 0.5).round().astype(np.uint8)
WORDS = CURVE.view("<u2")
ROWS, COLUMNS = np.mgrid[1:33, 1:33]
RECTANGLE = {
    "ShutterShape": "RECTANGULAR",
    "ShutterLeftVerticalEdge": 3,
    "ShutterRightVerticalEdge": 20,
    "ShutterUpperHorizontalEdge": 7,
    "ShutterLowerHorizontalEdge": 40,
}
IN_RECTANGLE = (COLUMNS >= 3) & (COLUMNS <= 20) & (ROWS >= 7)
CIRCLE = {
    "ShutterShape": "CIRCULAR",
    "CenterOfCircularShutter": [12, 18],
    "RadiusOfCircularShutter": 9,
}
IN_CIRCLE = np.hypot(ROWS - 12, COLUMNS - 18) <= 9
every_edition = pytest.mark.parametrize("edition", [None, FIRST_EDITION], ids=["latest", "first"])


def where(visible, shown, hidden):
    return np.where(visible, shown, hidden).astype(np.uint8)


@every_edition
@pytest.mark.parametrize("name", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize(
    ("data", "syntax"),
    [
        (("US", WORDS.tolist()), uid.ExplicitVRLittleEndian),
        (("SS", WORDS.view("<i2").tolist()), uid.ExplicitVRLittleEndian),
        (("US", CURVE.tolist()), uid.ExplicitVRLittleEndian),
        (("OW", CURVE.tobytes()), uid.ImplicitVRLittleEndian),
        (("OW", CURVE.astype("<u2").tobytes()), uid.ImplicitVRLittleEndian),
        (("US", WORDS.tolist()), uid.ExplicitVRBigEndian),
        (("OW", WORDS.astype(">u2").tobytes()), uid.ExplicitVRBigEndian),
    ],
    ids=["US packed", "SS packed", "US", "OW packed", "OW", "US big-endian", "OW big-endian"],
)
def test_entries_of_8_bits_are_read_however_they_are_stored(data, syntax, name, edition):
    table = item(LUTDescriptor=[256, 0, 8], LUTData=data)
    assert error_of(dicom([GREY], syntax, **{name: [table]}), CURVE[GREY], edition) == 0


def test_the_padding_of_an_odd_packed_table_is_no_entry():
    words = np.append(CURVE[:255], np.uint8(0)).view("<u2").tolist()
    table = item(LUTDescriptor=[255, 0, 8], LUTData=("US", words))
    assert error_of(dicom([GREY], VOILUTSequence=[table]), CURVE[np.minimum(GREY, 254)]) == 0


@every_edition
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("stored", "intercept", "first"),
    [
        (GREY.astype(np.uint16) + 1024, -1024, -100),
        (GREY.astype(np.int16), 0, -100),
        (GREY.astype(np.uint16) + 40000, 0, 39900),
        (GREY.astype(np.uint16) + 40001, -1, 39900),
        (GREY.astype(np.int16) + 7232, 32768, 39900),
    ],
    ids=["signed by rescale", "signed", "unsigned", "barely signed", "unsigned by rescale"],
)
def test_a_tables_start_has_the_sign_that_its_input_can_have(
    stored, intercept, first, syntax, edition
):
    entries = np.concatenate([np.zeros(100), CURVE * 257.0])
    table = item(LUTDescriptor=[356, first % 2**16, 16], LUTData=entries)
    content = dicom([stored], syntax, RescaleIntercept=intercept, VOILUTSequence=[table])
    assert error_of(content, CURVE[GREY], edition) == 0


def palette(count, bits, encode, prefix=""):
    elements = {"PhotometricInterpretation": "PALETTE COLOR"}
    ramp = np.arange(count) % 256
    for colour, table in {"Red": ramp, "Green": 0 * ramp, "Blue": 255 - ramp}.items():
        elements[f"{colour}PaletteColorLookupTableDescriptor"] = ("US", [count, 0, bits])
        elements[f"{prefix}{colour}PaletteColorLookupTableData"] = encode(table)
    return elements


@every_edition
@pytest.mark.parametrize(
    ("indices", "elements"),
    [
        (GREY, palette(255, 8, lambda table: table.astype("u1").tobytes() + b"\0")),
        (GREY + np.uint16(256), palette(511, 8, lambda table: table.astype("u1").tobytes())),
        (
            GREY,
            palette(255, 16, lambda table: (table * 256 + table // 2).astype(">u2").tobytes())
            | {"syntax": uid.ExplicitVRBigEndian},
        ),
        (
            GREY,
            palette(
                255, 16, lambda table: np.uint16([0, 255, *table * 257]).tobytes(), "Segmented"
            ),
        ),
    ],
    ids=["odd length", "long", "big-endian", "segmented"],
)
def test_a_palette_is_read_however_it_is_stored(indices, elements, edition):
    red = np.minimum(GREY, 254)
    expected = np.dstack([red, 0 * red, 255 - red])
    assert error_of(dicom([indices], **elements), expected, edition) < 0.2


@pytest.mark.parametrize(
    ("kind", "relationship", "is_applied"),
    [
        (uid.XRayAngiographicImageStorage, "LOG", False),
        (uid.XRayRadiofluoroscopicImageStorage, "DISP", False),
        (uid.XRayAngiographicImageStorage, "LIN", True),
        (uid.ComputedRadiographyImageStorage, "LOG", True),
    ],
)
def test_the_modality_table_of_xa_and_xrf_is_not_for_display(kind, relationship, is_applied):
    content = dicom(
        [GREY],
        SOPClassUID=kind,
        PixelIntensityRelationship=relationship,
        ModalityLUTSequence=[item(LUTDescriptor=[256, 0, 16], LUTData=CURVE)],
        WindowCenter=128,
        WindowWidth=256,
    )
    assert error_of(content, CURVE[GREY] if is_applied else GREY) == 0
    assert error_of(content, CURVE[GREY], FIRST_EDITION) == 0


@pytest.mark.parametrize(
    ("elements", "visible"),
    [
        (RECTANGLE, IN_RECTANGLE),
        (CIRCLE, IN_CIRCLE),
        (
            RECTANGLE | CIRCLE | {"ShutterShape": ["CIRCULAR", "RECTANGULAR"]},
            IN_RECTANGLE & IN_CIRCLE,
        ),
        (
            {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [1, 5, 28, 32, 1, 32]},
            COLUMNS >= ROWS + 4,
        ),
        (RECTANGLE | {"ShutterLeftVerticalEdge": None}, True),
        (dict.fromkeys(RECTANGLE, 0) | {"ShutterShape": "RECTANGULAR"}, True),
    ],
    ids=["rectangle", "circle", "both", "polygon", "incomplete", "zeros"],
)
def test_what_lies_outside_a_shutter_is_black(elements, visible):
    content = dicom([GREY], **elements)
    assert error_of(content, where(visible, GREY, 0)) == 0
    assert error_of(content, GREY, FIRST_EDITION) == 0


def test_a_bitmap_shutter_hides_the_pixels_that_are_set():
    overlay = {
        0x6002_0010: ("US", 32),
        0x6002_0011: ("US", 32),
        0x6002_0100: ("US", 1),
        0x6002_3000: ("OW", pack_bits((~IN_CIRCLE).astype(np.uint8))),
    }
    elements = {f"{tag:08x}": value for tag, value in overlay.items()}
    content = dicom([GREY], ShutterShape="BITMAP", ShutterOverlayGroup=0x6002, **elements)
    assert error_of(content, where(IN_CIRCLE, GREY, 0)) == 0


@pytest.mark.parametrize(("value", "level"), [(None, 0), (0x4040, 64), (0xFFFF, 255)])
def test_a_shutters_value_is_never_inverted(value, level):
    elements = {"ShutterPresentationValue": value, "PhotometricInterpretation": "MONOCHROME1"}
    content = dicom([GREY], **RECTANGLE, **elements)
    assert error_of(content, where(IN_RECTANGLE, 255 - GREY, level)) == 0


def test_a_colour_picture_takes_the_shutters_colour():
    red = [35579, 53662, 50858]  # L* 54.3, a* 80.8 and b* 69.9.
    content = dicom([COLOUR], **CIRCLE, ShutterPresentationColorCIELabValue=red)
    assert error_of(content, where(IN_CIRCLE[..., None], COLOUR, [255, 0, 0])) < 5


def test_each_frame_of_an_enhanced_file_has_its_own_shutter():
    groups = [item(FrameDisplayShutterSequence=[item(**shape)]) for shape in (RECTANGLE, CIRCLE)]
    content = dicom([GREY, GREY], PerFrameFunctionalGroupsSequence=groups)
    assert error_of(content, where(IN_CIRCLE, GREY, 0), frame=1) == 0


def test_glare_behind_a_shutter_sets_no_range():
    content = dicom([np.where(IN_CIRCLE, 100 * (ROWS % 2), 4095).astype(np.uint16)], **CIRCLE)
    assert error_of(content, where(IN_CIRCLE, 255 * (ROWS % 2), 0)) == 0


def test_a_circular_shutter_is_round_on_pixels_that_are_not_square():
    content = dicom([np.full((32, 32), 255, np.uint8)], **CIRCLE, PixelSpacing=[2, 1])
    visible = read_image(content, None)[..., 0] > 127
    assert visible.any(axis=1).sum() == pytest.approx(visible.any(axis=0).sum(), abs=1)


def shared(macro, **elements):
    return {"SharedFunctionalGroupsSequence": [item(**{macro: [item(**elements)]})]}


@pytest.mark.parametrize(
    ("elements", "shape"),
    [
        ({"PixelSpacing": [0.4, 0.2]}, (64, 32)),
        ({"PixelSpacing": [0.2, 0.3]}, (32, 48)),
        ({"ImagerPixelSpacing": [0.3, 0.1]}, (96, 32)),
        ({"NominalScannedPixelSpacing": [1, 2]}, (32, 64)),
        ({"PixelAspectRatio": [3, 2]}, (48, 32)),
        ({"PixelSpacing": [1, 1], "ImagerPixelSpacing": [2, 1]}, (32, 32)),
        ({"PixelSpacing": [0, 1], "PixelAspectRatio": [2, 1]}, (64, 32)),
        ({"PixelSpacing": [2]}, (32, 32)),
        (shared("PixelMeasuresSequence", PixelSpacing=[2, 1]), (64, 32)),
        (shared("FramePixelDataPropertiesSequence", ImagerPixelSpacing=[1, 2]), (32, 64)),
    ],
)
def test_a_picture_has_its_true_shape(elements, shape):
    assert read_image(dicom([COLOUR], **elements), None).shape == (*shape, 3)


def test_a_model_that_crops_gets_the_true_shape_unless_it_was_trained_without():
    content = dicom([GREY[::2]], PixelSpacing=[2, 1])
    assert error_of(content, GREY, Preprocessing(height=32, width=32, resize="none", edition=2)) < 4
    assert error_of(content, np.pad(GREY[::2], ((8, 8), (0, 0))), FIRST_EDITION) == 0


@pytest.mark.parametrize("spacing", [[1e300, 1e-300], [1e-300, 1e300], [1, 10_000], [10, 1]])
def test_a_pixels_shape_cannot_pass_the_pixel_limit(spacing):
    content = dicom([GREY], PixelSpacing=spacing)
    assert refusal(content, max_pixels=10_000).reason == "IMAGE_TOO_LARGE"
