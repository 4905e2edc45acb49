"""Builds the request of each call and reads its reply, for both clients."""

from ._calls import (
    BatchResults,
    Call,
    CallBuilder,
    Previous,
    Result,
    read_entry,
    read_item,
    read_model,
)
from ._cases import Label, cases_request, confirm_call, erase_call, get_case_call, read_case
from ._files import Graph, Image, Signal
from ._requests import (
    Features,
    Input,
    Options,
    Values,
    add_corrections,
    mode_number,
    predict_request,
    valid_text,
)
