"""DICOM: one frame, as a viewer shows it."""

import io

import pydicom
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset

from .._depth import from_samples
from .._formats import DecodeRequest, check_size
from .._ranges import Depth
from ._frames import count_frames, decode_frame
from ._grey import displayed_grey
from ._header import pixel_aspect, require_known_colours, require_known_samples, without_pixels
from ._shutters import Shutter, find_shutter
from ._tables import palette_colours

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def decode(content: bytes, request: DecodeRequest) -> Image.Image:
    """Decodes the chosen frame, without overlays, annotations or the icon."""
    dataset = _read(content)
    element = next((name for name in _PIXEL_ELEMENTS if name in dataset), None)
    if element is None:
        raise without_pixels(dataset)
    bits = int(dataset.get("SamplesPerPixel") or 1) * int(dataset.get("BitsAllocated") or 8)
    request.check_size(int(dataset.Columns), int(dataset.Rows), bits // 8)
    dataset.NumberOfFrames = count_frames(dataset, element)
    frame = request.choose_frame(int(dataset.NumberOfFrames))
    if request.edition == 1:
        return _picture(dataset, frame, request, None)

    require_known_colours(dataset)
    aspect = pixel_aspect(dataset, frame)
    shutter = find_shutter(dataset, frame, aspect)
    image = _picture(dataset, frame, request, shutter)
    if shutter:
        shutter.cover(image)
    return _with_square_pixels(image, aspect, request)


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


def _picture(
    dataset: Dataset, frame: int, request: DecodeRequest, shutter: Shutter | None
) -> Image.Image:
    try:
        samples = decode_frame(dataset, frame)
    except (RuntimeError, ValueError):
        require_known_samples(dataset)
        raise
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        image = Image.fromarray(palette_colours(samples, dataset))
    elif samples.ndim == 3:
        image = from_samples(samples, request.scale, Depth.of(samples, dataset.get("BitsStored")))
    else:
        return Image.fromarray(displayed_grey(samples, dataset, frame, request, shutter))
    image.info["icc_profile"] = (dataset.get("OpticalPathSequence") or [dataset])[0].get(
        "ICCProfile"
    )
    return image


def _with_square_pixels(image: Image.Image, aspect: float, request: DecodeRequest) -> Image.Image:
    """Makes the pixels square by enlarging one side, so that no detail is lost."""
    size = round(image.width / min(aspect, 1)), round(image.height * max(aspect, 1))
    request.check_size(*size)
    will_be_stretched = request.preprocessing and request.preprocessing.resize == "stretch"
    if size == image.size or will_be_stretched:
        return image
    return image.resize(size, Image.Resampling.BILINEAR)
