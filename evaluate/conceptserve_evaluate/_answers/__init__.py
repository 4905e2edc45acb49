"""A bundle's answers for a whole data set."""

from ._answering import (
    Answerer,
    Encoded,
    Encodings,
    answerer,
    chunks,
    completed,
    encode,
    head_outputs,
)
from ._decided import Decided, decide
from ._sets import EvalSet, reader_for
