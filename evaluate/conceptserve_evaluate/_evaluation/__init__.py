"""Evaluates a bundle on a data folder, and prints the result."""

from ._evaluate import as_text, evaluate
