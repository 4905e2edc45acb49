"""Lowers a backbone's graph to fp16 or int8, and times the results."""

from ._lower import lower_precisions, require_precision, to_fp16, to_int8
from ._timing import milliseconds_of
