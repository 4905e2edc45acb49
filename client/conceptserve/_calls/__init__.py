"""Builds the request of each call and reads its reply, for both clients."""

from ._exchanges import BatchResults, Exchange, Exchanges, Previous, Result, read_item
from ._options import Options, mode_number
from ._replies import read_entry, read_model
from ._requests import Features, Image, Values, add_corrections, predict_request
