"""Data sets in memory: labelled data, rows to predict for, and shifted images."""

from ._feature_rows import read_feature_rows, read_input_rows
from ._folders import input_files, is_table_file
from ._labelled import (
    CASES_FILE,
    LABELS_FILE,
    LabelledData,
    Preparation,
    infer_data,
    labels_files,
    read_data,
    read_data_for,
    read_data_to_measure,
    read_labels_table,
    read_new_cases,
    sort_columns,
)
from ._shifts import KINDS, Shift, ShiftKind
