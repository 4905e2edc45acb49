"""Trains a network, from its settings to a finished run."""

from ._concept_source import with_concept_source
from ._continuing import load_teacher, student_config
from ._discovery import completeness
from ._fit import choose_device
from ._source import Data, TrainingData, folders_of
from ._train import train
