"""Training samples, from a data folder or a user's own Datasets."""

from ._datasets import Datasets, dataset_samples, feature_names_of, measure_item, native_size
from ._embeddings import beside_rows, cached, embed, embed_cached, full_precision, weights_digest
from ._growth import Growth, first_layers
from ._knowledge import WrittenRule, read_edges, read_rules
from ._phrases import Phrase, read_phrases
from ._ranges import read_ranges, warn_of_rows_outside
from ._samples import Given, Item, Samples, collate, folder_samples, joined
