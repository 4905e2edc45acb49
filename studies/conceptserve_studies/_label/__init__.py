"""Helps a person give a model its concepts: rows to label, discoveries, or sentences."""

from ._captions import caption_folder
from ._examples import EXAMPLES_FILE, write_examples
from ._names import NAMES_FILE, name_concepts
from ._runs import read_for_run
from ._suggest import suggest_rows
