"""The kinds of input, and how each becomes the encoder's array."""

from ._choice import NOUNS, input_column, input_kind, with_row
from ._graphs._drawing import draw_graph
from ._graphs._graph import ARC, LEADING, NODE, Graph
from ._graphs._input import GraphInput, fit_graph_format
from ._graphs._node_link import GivenGraph, graph_bytes, read_graph
from ._images._arrays import RawPixels
from ._images._formats import MAX_PIXELS, SIGNATURE_BYTES, may_be_deep
from ._images._input import ImageInput, measure_image, measure_pixels, read_image, read_pixels
from ._images._ranges import fit_ranges
from ._images._refusals import DecoderKilledError, NeedsMemoryError
from ._kind import Feed, InputKind, Occlusions, Prepared, Preview, Span, Spot, padded_stack
from ._row import (
    NO_MISSING_VALUES,
    Features,
    FeatureValue,
    RowInput,
    is_missing_number,
    is_missing_text,
    outside,
)
from ._signals._channels import Channel
from ._signals._formats import read_channels
from ._signals._input import SignalInput, fit_format
from ._signals._recording import (
    MAX_SIGNAL_BYTES,
    SIGNAL_SUFFIXES,
    Recording,
    channel_names,
    recording_files,
)
from ._text import MAX_TEXT_CHARACTERS, NO_TOKEN, TextInput, by_length, check_text
from ._with_row import WithRow
