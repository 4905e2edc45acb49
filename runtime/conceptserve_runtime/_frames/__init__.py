"""Many answers as a table: its columns, and pandas DataFrames in and out."""

from ._batches import answer_in_batches
from ._pandas import is_many, keywords_of, read_inputs, require_tables, to_frame
from ._records import (
    answer_columns,
    answer_record,
    columns_of,
    error_record,
    optional_fields,
    with_kept,
)
