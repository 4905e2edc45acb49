"""Gets more concept labels into a data folder: a worklist goes out, and its answers come back."""

from ._answers import Merged, merge_answers
from ._copy import table_bytes, write_copy
from ._worklist import input_columns, write_worklist
