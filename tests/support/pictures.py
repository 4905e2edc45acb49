"""Picture files for tests, in every format that is read."""

import io

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_runtime._inputs._images._input import read_image

#: In the header of every DICOM file made here.
CANARY = "CANARY^Patient"
#: Every level from 0 to 255, and unlike itself under every turn.
GREY = np.arange(256, dtype=np.uint8).reshape(8, 32).repeat(4, axis=0)
COLOUR = np.stack([GREY, GREY.T, 255 - GREY], axis=-1)
#: A bundle of the first edition that takes `GREY` and `COLOUR` at their own size.
FIRST_EDITION = Preprocessing(height=32, width=32, resize="none")


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def tiff(*pages, bigtiff=False, byteorder="<", **options):
    """Each page is an array, or an array and its own options."""
    with tifffile.TiffWriter(file := io.BytesIO(), bigtiff=bigtiff, byteorder=byteorder) as writer:
        for page in pages:
            samples, own = page if isinstance(page, tuple) else (page, {})
            writer.write(samples, metadata=None, **options, **own)
    return file.getvalue()


def error_of(content, expected, preprocessing=None, **options):
    """The mean distance, in levels, of the whole decoded picture from `expected`."""
    expected = np.asarray(Image.fromarray(expected).convert("RGB"), dtype=int)
    return np.abs(read_image(content, preprocessing, **options) - expected).mean()


def refusal(content, preprocessing=None, **options):
    with pytest.raises(ConceptError) as caught:
        read_image(content, preprocessing, **options)
    return caught.value


def item(**elements):
    """A value is given as it is, or as a tuple of its value representation and itself."""
    dataset = pydicom.Dataset()
    for keyword, value in elements.items():
        if isinstance(value, tuple):
            dataset.add_new(keyword, *value)
        elif keyword == "LUTData":
            dataset.add_new(keyword, "OW", value.astype("<u2").tobytes())
        elif keyword in ("LUTDescriptor", "PixelPaddingValue"):
            dataset.add_new(keyword, "SS" if np.min(value) < 0 else "US", value)
        else:
            setattr(dataset, keyword, value)
    return dataset


def dicom(frames, syntax=uid.ExplicitVRLittleEndian, encode=None, bare=False, **elements):
    """`frames` is a list of arrays, and `encode` compresses one. `bare` has no preamble or meta."""
    first = frames[0]
    bits, is_colour = 8 * first.itemsize, first.ndim == 3
    usual = {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "SOPInstanceUID": "1.2.3",
        "PatientName": CANARY,
        "Rows": first.shape[0],
        "Columns": first.shape[1],
        "NumberOfFrames": len(frames),
        "SamplesPerPixel": 3 if is_colour else 1,
        "PhotometricInterpretation": "RGB" if is_colour else "MONOCHROME2",
        "PlanarConfiguration": 0,
        "BitsAllocated": bits,
        "BitsStored": bits,
        "PixelRepresentation": int(first.dtype.kind == "i"),
    }
    dataset = item(**(usual | elements))
    dataset.HighBit = dataset.BitsStored - 1
    if encode:
        dataset.add_new("PixelData", "OB", encapsulate([bytes(encode(f)) for f in frames]))
    else:
        order = "<" if syntax.is_little_endian else ">"
        data = np.array(frames, dtype=first.dtype.newbyteorder(order)).tobytes()
        dataset.add_new("PixelData", "OW" if bits > 8 else "OB", data)
    file = io.BytesIO()
    if bare:
        encoding = {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}
        pydicom.dcmwrite(file, dataset, **encoding)
    else:
        dataset.file_meta = pydicom.dataset.FileMetaDataset(item(TransferSyntaxUID=syntax))
        pydicom.dcmwrite(file, dataset, enforce_file_format=True)
    return file.getvalue()
