"""Data sets in memory: labelled data, rows to predict for, and shifted images."""

from ._by_rules import read_data_by_rules
from ._captions import CAPTIONING_FILE, read_captioning
from ._class_concepts import class_concepts_file
from ._feature_rows import read_feature_rows, read_input_rows
from ._folders import input_files, is_input_file, is_table_file
from ._labelled import (
    LabelledData,
    Preparation,
    infer_data,
    read_data,
    read_data_for,
    read_data_to_measure,
    read_new_cases,
    sort_columns,
)
from ._labels_table import (
    CASES_FILE,
    LABELS_FILE,
    RESERVED,
    labels_files,
    read_labels_table,
    read_own_table,
)
from ._shifts import KINDS, Shift, ShiftKind
from ._ways import Way, ways_to_train
