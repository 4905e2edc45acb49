"""Data sets in memory: labelled data, rows to predict for, and shifted images."""

from ._feature_rows import read_feature_rows
from ._labelled import (
    LABELS_FILE,
    LabelledData,
    infer_data,
    read_data,
    read_data_for,
    read_labels_table,
    sort_columns,
)
from ._shifts import KINDS, Shift, ShiftKind
