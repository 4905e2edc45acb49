"""Logical expressions over concepts, as a person writes them."""

from ._cases import cases, described
from ._expressions import OTHERWISE, Expression, Names, Operation, names_in, parse, split_rule
