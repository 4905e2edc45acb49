"""Builds the request of each call and reads its reply, for both clients."""

from ._builder import BatchResults, Call, CallBuilder, Previous, Result, read_item
from ._replies import read_entry, read_model
from ._requests import (
    Features,
    Image,
    Options,
    Values,
    add_corrections,
    mode_number,
    predict_request,
)
