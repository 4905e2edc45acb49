"""A pydicom plugin for what neither Pillow nor GDCM decodes: 12-bit JPEG and HTJ2K."""

from typing import Any

from pydicom import uid

NAME = "imagecodecs"
SYNTAXES = (uid.JPEGExtended12Bit, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
# This name and the next are those that pydicom looks for.
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, (NAME,))


def is_available(syntax: str) -> bool:
    """Whether this plugin decodes it."""
    return syntax in SYNTAXES


def decode(stream: bytes, runner: Any) -> bytes:
    """One frame's samples, interleaved."""
    import imagecodecs

    is_jpeg = runner.transfer_syntax == uid.JPEGExtended12Bit
    samples = (imagecodecs.jpeg8_decode if is_jpeg else imagecodecs.jpeg2k_decode)(stream)
    if samples.ndim == 3:
        runner.set_option("planar_configuration", 0)
        if is_jpeg:
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    return bytes(samples.tobytes())
