"""Reads a data folder as a run does, and runs its backbone on it."""

from pathlib import Path

import torch
from torch import Tensor

from conceptserve_dataio import LabelledData
from conceptserve_dataio._datasets import read_new_cases
from conceptserve_runtime._inputs import input_column
from conceptserve_train import Run
from conceptserve_train._data import embed_cached, folder_samples
from conceptserve_train._runs import RunRecord


def read_for_run(run: RunRecord, folder: Path, encoding: str | None = None) -> LabelledData:
    """Reads every row in the run's names, and with the splits that it would draw."""
    names, encoding = run.feature_names, encoding or run.config.encoding
    return read_new_cases(
        folder, run.task, names, run.allow_missing, run.stable_splits, encoding, input_column(run)
    )


def features_of(run: Run, data: LabelledData) -> Tensor:
    """Returns the backbone's features, from the cache if they are there."""
    return embed_cached(run._network.backbone, folder_samples(data, run._input))


@torch.no_grad()
def concepts_of(run: Run, data: LabelledData) -> Tensor:
    """Returns the concepts' probabilities [N, K]."""
    network = run._network
    return network.family.encode(network.neck(features_of(run, data)))[0]
