"""Trains a network, from its settings to a finished run."""

from ._setup import Data, TrainingData, folders_of
from ._train import train
