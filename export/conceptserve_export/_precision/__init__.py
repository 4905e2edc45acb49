"""Lowers a backbone's graph to fp16 or int8."""

from ._lower import to_fp16, to_int8
