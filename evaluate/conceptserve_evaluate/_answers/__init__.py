"""A bundle's answers for a whole data set."""

from ._answering import Answerer, answerer, chunks, completed, head_outputs
from ._conditions import Condition, Reader
from ._encoding import Encoded, Encodings, encode_batches
