"""A DICOM frame's stored samples, whatever the compression. Colour comes out as RGB."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate, generate_frames, get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import pixel_array

from .._jpeg import BAIT, END, read_layout
from .._ranges import Samples
from .._refusals import truncated, unsupported
from . import _plugin

# Always named: with pylibjpeg installed, pydicom would pick a plugin that pads a cut-off stream.
_PLUGINS: dict[str, tuple[str, ...]] = {
    uid.RLELossless: ("pydicom",),
    uid.JPEGBaseline8Bit: ("pillow",),
    uid.JPEGExtended12Bit: ("pillow", _plugin.NAME),
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), ("gdcm",)),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, ("gdcm", _plugin.NAME)),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), ("pillow", "gdcm")),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), (_plugin.NAME,)),
}
for _syntax in _plugin.SYNTAXES:
    get_decoder(_syntax).add_plugin(_plugin.NAME, (_plugin.__name__, "decode"))


def count_frames(dataset: Dataset, element: str) -> int:
    """Counts the frames: as stated, or as the pixel data holds if that is more."""
    syntax, data = dataset.file_meta.TransferSyntaxUID, dataset[element].value or b""
    stated = max(1, int(dataset.get("NumberOfFrames") or 1))
    if syntax in uid.UncompressedTransferSyntaxes:
        is_halved = dataset.PhotometricInterpretation == "YBR_FULL_422"
        samples = dataset.Rows * dataset.Columns * (2 if is_halved else dataset.SamplesPerPixel)
        bits: int = samples * dataset.BitsAllocated
        if 8 * len(data) < stated * bits:
            raise truncated()
        return stated if bits < 16 else 8 * len(data) // bits  # Odd lengths are padded.
    if syntax not in _PLUGINS:
        raise unsupported("its DICOM compression is not JPEG, JPEG-LS, JPEG 2000 or RLE")
    present = sum(1 for _ in generate_frames(data, number_of_frames=stated))
    if present < stated:
        raise truncated()
    return present


def decode_frame(dataset: Dataset, frame: int) -> Samples:
    """Returns [H, W] or [H, W, 3]. A compressed `dataset` is left with only that frame."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in _PLUGINS:
        return pixel_array(dataset, index=frame)
    stream = get_frame(dataset.PixelData, frame, number_of_frames=int(dataset.NumberOfFrames))
    dataset.NumberOfFrames = 1
    for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
        dataset.pop(keyword, None)

    def decode(stream: bytes) -> Samples:
        dataset.PixelData = encapsulate([stream])
        *first, last = _PLUGINS[syntax]
        for plugin in first:
            with suppress(RuntimeError):
                return pixel_array(dataset, decoding_plugin=plugin)
        return pixel_array(dataset, decoding_plugin=last)

    if syntax in uid.JPEGTransferSyntaxes:
        return _decode_whole_jpeg(stream, decode)
    if syntax != uid.RLELossless and END not in stream.rstrip(b"\0")[-16:]:
        raise truncated()
    return decode(stream)


def _decode_whole_jpeg(stream: bytes, decode: Callable[[bytes], Samples]) -> Samples:
    picture = stream[: read_layout(stream).end]
    samples = decode(picture + END)
    if not np.array_equal(samples, decode(picture + BAIT + END)):
        raise truncated()
    return samples
