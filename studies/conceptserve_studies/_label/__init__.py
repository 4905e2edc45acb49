"""Helps a person give a model its concepts: which rows to label, and what was discovered."""

from ._examples import EXAMPLES_FILE, write_examples
from ._names import NAMES_FILE, name_concepts
from ._runs import read_for_run
from ._suggest import suggest_rows
