"""A pydicom plugin for what Pillow and GDCM refuse: 12-bit JPEG, HTJ2K, 6- and 7-bit JPEG-LS."""

from typing import Any

from pydicom import uid

NAME = "imagecodecs"
# By name, as imagecodecs is imported only when it is needed.
_DECODERS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"),
}
SYNTAXES = tuple(_DECODERS)
# This name and the next are those that pydicom looks for.
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, (NAME,))


def is_available(syntax: str) -> bool:
    """Whether this plugin decodes it."""
    return syntax in SYNTAXES


def decode(stream: bytes, runner: Any) -> bytes:
    """Returns one frame's samples, interleaved."""
    import imagecodecs

    samples = getattr(imagecodecs, _DECODERS[runner.transfer_syntax])(stream)
    if samples.ndim == 3:
        runner.set_option("planar_configuration", 0)
        if runner.transfer_syntax == uid.JPEGExtended12Bit:
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    return bytes(samples.tobytes())
