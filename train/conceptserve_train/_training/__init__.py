"""Trains a network, from its settings to a finished run."""

from ._preprocessing import find_sample_ranges
from ._source import Data, Source
from ._train import train
