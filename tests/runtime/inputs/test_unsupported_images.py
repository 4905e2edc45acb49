"""A valid file that is not read is "unsupported", and never "damaged"."""

import io
import re
import struct

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from pydicom import uid

from tests.support.pictures import COLOUR, GREY, dicom, refusal, saved, tiff


def retagged(content, name, value):
    with tifffile.TiffFile(file := io.BytesIO(content)) as opened:
        opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def bmp_holding_a_png():
    png = saved(COLOUR)
    header = struct.pack("<IiiHHIIiiII", 40, 32, 32, 1, 0, 5, len(png), 0, 0, 0, 0)
    return b"BM" + struct.pack("<IHHI", 54 + len(png), 0, 0, 54) + header + png


def dicom_report():
    dataset = pydicom.dcmread(io.BytesIO(dicom([GREY], SOPClassUID=uid.BasicTextSRStorage)))
    del dataset.PixelData
    dataset.save_as(file := io.BytesIO())
    return file.getvalue()


HEIF_NAMES = {b"avif": b"mif1", b"av01": b"avc1"}  # A HEIF file with a picture in H.264.
YCBCR = tiff(COLOUR, photometric="ycbcr", subsampling=(1, 1))
FILES = {
    "JPEG 2000": imagecodecs.jpeg2k_encode(COLOUR),
    "JPEG XL": imagecodecs.jpegxl_encode(COLOUR),
    "Netpbm": saved(COLOUR, "PPM"),
    "PDF": saved(COLOUR, "PDF"),
    "SVG": b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>',
    "JPEG-LS": imagecodecs.jpegls_encode(GREY),
    "8 bits": imagecodecs.jpeg8_encode(GREY.astype(np.uint16), bitspersample=12),
    "hierarchical": saved(GREY, "JPEG").replace(b"\xff\xc0", b"\xff\xc5"),
    "height": saved(GREY, "JPEG").replace(b"\x08\x00\x20\x00\x20", b"\x08\x00\x00\x00\x20"),
    "HEIF": re.sub(b"avif|av01", lambda found: HEIF_NAMES[found[0]], saved(COLOUR, "AVIF")),
    "BMP": bmp_holding_a_png(),
    "TIFF compression": retagged(tiff(GREY), "Compression", tifffile.COMPRESSION.JBIG),
    "compression": retagged(tiff(GREY), "Compression", tifffile.COMPRESSION.JETRAW),
    "subsampled": retagged(YCBCR, "YCbCrSubSampling", (2, 2)),
    "raw sensor": tiff(GREY, photometric="cfa"),
    "complex": tiff(GREY.astype(np.complex64)),
    "volume": tiff(np.stack([GREY] * 2), volumetric=True, tile=(16, 16)),
    "channels": tiff(np.dstack([GREY] * 5), photometric="minisblack", planarconfig="contig"),
    "DICOM compression": dicom([GREY], uid.MPEG4HP41, lambda frame: frame.tobytes()),
    "DICOM colours": dicom([COLOUR], PhotometricInterpretation="HSV"),
    "DICOM samples": dicom([GREY.astype(np.uint16)], BitsAllocated=12, BitsStored=12),
    "YBR": dicom([COLOUR.astype(np.uint16)], PhotometricInterpretation="YBR_FULL"),
    "report": dicom_report(),
}


@pytest.mark.parametrize("cause", FILES)
def test_a_valid_file_that_is_not_read_is_unsupported(cause):
    error = refusal(FILES[cause])
    assert error.reason == "IMAGE_UNSUPPORTED"
    assert cause in error.message
    assert "damaged" not in error.message


def test_a_format_that_is_not_even_known_is_not_called_damaged():
    message = refusal(saved(COLOUR, "TGA")).message
    assert "unsupported" in message
    assert "damaged" not in message
