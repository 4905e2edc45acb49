"""What a table's columns mean: labels, concepts, features, inputs, splits and subgroups."""

from ._cells import MOST_CATEGORIES, is_truth
from ._concepts import (
    Choice,
    choose_columns,
    concepts_of,
    has_concepts,
    infer_concepts,
    possible_concepts,
    read_concepts,
)
from ._features import (
    ambiguities,
    amounts_by_value,
    feature_columns,
    infer_feature_names,
    measurements,
    read_features,
)
from ._images import is_frame, locate, map_in_threads, may_be_deep_file, measure_picture
from ._inputs import INPUT_COLUMNS, InputColumn, choose_input, usual_format, usual_graph_format
from ._labels import LabelReader, label_column, label_reader
from ._notices import log_notices
from ._row_splits import row_splits
from ._scales import UNFITTED, fit_scales, measured_columns
from ._sources import GraphFile, PictureFile, SignalFile, Source, TextCell
from ._splits import SPLIT_SPELLINGS, SPLITS, TEST, TRAIN, stated_splits, texts_of
from ._subgroups import Subgroups, describing_columns, subgroups_of
