"""Trains concept models with PyTorch. Only the names in `__all__` are public."""

import os

# Downloading a backbone is all that the user asked of the hub.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets
from conceptserve_train._families import (
    Batch,
    Family,
    FamilyOptions,
    Fitted,
    Objective,
    register_family,
)
from conceptserve_train._runs import Run, load_run
from conceptserve_train._training import train

__all__ = [
    "Batch",
    "Datasets",
    "Family",
    "FamilyOptions",
    "Fitted",
    "Objective",
    "Run",
    "TrainConfig",
    "load_run",
    "register_family",
    "train",
]
