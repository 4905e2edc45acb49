"""The kinds of input, and how each becomes the encoder's array."""

from ._features import (
    NO_MISSING_VALUES,
    FeatureReader,
    FeatureValue,
    is_missing_number,
    is_missing_text,
)
from ._images import measure_image, measure_pixels, read_image, read_pixels
from ._images._formats import SIGNATURE_BYTES, is_plainly_everyday, may_be_deep
from ._images._ranges import fit_ranges
from ._images._request import MAX_PIXELS
from ._raw_pixels import pixel_array
