"""A bundle's answers for a whole data set."""

from ._answering import (
    Answerer,
    Encoded,
    Encodings,
    EvalSet,
    answerer,
    chunks,
    completed,
    encode,
    head_outputs,
    reader_for,
)
