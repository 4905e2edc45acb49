"""Chooses how a new run prepares its pictures."""

import logging
from collections.abc import Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

import numpy as np

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import may_be_deep_file, measure_picture
from conceptserve_dataio._datasets import MOST_THREADS
from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing, SampleRange
from conceptserve_runtime._common import track, usable_cpus
from conceptserve_runtime._inputs import fit_ranges
from conceptserve_train._backbones import ImageBackbone, default_image_size
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, measure_item
from ._source import Source

_T = TypeVar("_T")
_log = logging.getLogger(__name__)
# The share of the shorter side that ImageNet's usual centre crop keeps.
_CROP_SHARE = 0.875
# Few pictures lie outside the range of this many, and the rest would cost an epoch's reading.
_MOST_MEASURED = 2000


def choose_preprocessing(
    config: TrainConfig, source: Source, backbone: ImageBackbone
) -> Preprocessing:
    """The size, the latest rules, and the ranges of the training pictures."""
    side = config.image_size or default_image_size(backbone, frozen=config.freeze_backbone)
    height, width = (None if config.image_size else source.native_size) or (side, side)
    shorter = round(max(height, width) / _CROP_SHARE) if config.resize == "shorter_side" else None
    return Preprocessing(
        height=height,
        width=width,
        resize=config.resize,
        shorter_side=shorter,
        edition=LATEST_EDITION,
        sample_ranges=find_sample_ranges(source.data),
    )


def find_sample_ranges(data: LabelledData | Datasets) -> tuple[SampleRange, ...]:
    """Of the training split's deep pictures."""
    measured = _of_items(data) if isinstance(data, Datasets) else _of_files(data.split("train"))
    ranges = fit_ranges(filter(None, measured))
    for found in ranges:
        _log.info("Scaling %s pictures from %g to %g.", found.kind, found.low, found.high)
    return ranges


def _of_items(data: Datasets) -> Iterator[SampleRange | None]:
    # In this thread: a user's Dataset need not be safe to share.
    indices = _drawn(range(len(cast(Sized, data.train))))
    return (measure_item(data.train, index) for index in indices)


def _of_files(data: LabelledData) -> list[SampleRange | None]:
    rows = _drawn([row for row, path in enumerate(data.images) if may_be_deep_file(path)])
    with ThreadPoolExecutor(min(usable_cpus(), MOST_THREADS)) as pool:
        measured = pool.map(lambda row: measure_picture(data.images[row], data.frames[row]), rows)
        return list(track(measured, "Ranges of deep pictures", len(rows)))


def _drawn(candidates: Sequence[_T]) -> list[_T]:
    """Always the same draw, so that a resumed run finds the same ranges."""
    drawn = np.random.default_rng(0).permutation(len(candidates))[:_MOST_MEASURED]
    return [candidates[position] for position in sorted(drawn.tolist())]
