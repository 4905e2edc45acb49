"""The kinds of input, and how each becomes the encoder's array."""

from ._choice import input_kind
from ._images._arrays import RawPixels
from ._images._formats import MAX_PIXELS, SIGNATURE_BYTES, may_be_deep
from ._images._input import ImageInput, measure_image, measure_pixels, read_image, read_pixels
from ._images._ranges import fit_ranges
from ._images._refusals import DecoderKilledError, NeedsMemoryError
from ._kind import InputKind, Prepared
from ._row import (
    NO_MISSING_VALUES,
    Features,
    FeatureValue,
    RowInput,
    is_missing_number,
    is_missing_text,
    outside,
)
from ._signals._recording import MAX_SIGNAL_BYTES, SIGNAL_SUFFIXES, Recording, recording_files
