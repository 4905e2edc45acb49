"""Lowers a backbone's graph to fp16 or int8."""

from ._lower import require_precision, to_fp16, to_int8
