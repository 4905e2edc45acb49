"""DICOM: one frame, as a viewer shows it."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.pixels.processing import apply_color_lut

from conceptserve_runtime._images._depth import from_samples, to_bytes
from conceptserve_runtime._images._dicom._frames import count_frames, decode_frame
from conceptserve_runtime._images._dicom._grey import displayed_grey
from conceptserve_runtime._images._ranges import Depth, Samples
from conceptserve_runtime._images._refusals import undecodable
from conceptserve_runtime._images._request import Request, check_size

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def decode(content: bytes, request: Request) -> Image.Image:
    """Overlays, annotations and the icon are left out."""
    dataset = _read(content)
    element = next((name for name in _PIXEL_ELEMENTS if name in dataset), None)
    if element is None:
        raise undecodable("the DICOM file has no pixel data, so it is truncated or is no picture")
    check_size(int(dataset.Columns), int(dataset.Rows), request.max_pixels)
    dataset.NumberOfFrames = count_frames(dataset, element)
    frame = request.choose_frame(int(dataset.NumberOfFrames))
    samples = decode_frame(dataset, frame)

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        image = Image.fromarray(_palette_colours(samples, dataset))
    elif samples.ndim == 3:
        image = from_samples(samples, request.scale, Depth.of(samples, dataset.get("BitsStored")))
    else:
        return Image.fromarray(displayed_grey(samples, dataset, frame, request.scale))
    image.info["icc_profile"] = (dataset.get("OpticalPathSequence") or [dataset])[0].get(
        "ICCProfile"
    )
    return image


def _read(content: bytes) -> Dataset:
    preamble = bytes(128) if content.startswith(b"DICM") else b""
    dataset = pydicom.dcmread(io.BytesIO(preamble + content), force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else explicit
        )
    return dataset


def _palette_colours(indices: Samples, dataset: Dataset) -> Samples:
    """Scaled by the whole palette, not by the colours that this frame happens to use."""
    palette = apply_color_lut(np.arange(2 ** (8 * min(indices.itemsize, 2))), dataset)[:, :3]
    colours = apply_color_lut(indices, dataset)[..., :3]
    return to_bytes(colours, 0, 255 if palette.max() < 256 else 65535)
