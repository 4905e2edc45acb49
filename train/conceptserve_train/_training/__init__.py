"""Trains a network, from its settings to a finished run."""

from ._setup import Data, TrainingData, find_sample_ranges, folders_of
from ._train import train
