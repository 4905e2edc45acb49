"""Evaluates a bundle on a data folder, and prints the result."""

from ._evaluate import evaluate
from ._text import as_text
