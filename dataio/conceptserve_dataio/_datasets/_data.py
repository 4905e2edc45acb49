"""A labelled data set in memory, with its images still on disk."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from conceptserve_dataio._columns import SPLIT_SPELLINGS, SPLITS, read_picture
from conceptserve_runtime._bundle import Preprocessing, Schema
from conceptserve_runtime._common import (
    Floats,
    Indices,
    Inputs,
    InvalidInputError,
    Pixels,
    quoted,
    usable_cpus,
)

MOST_THREADS = 8


@dataclass(frozen=True, eq=False, repr=False)
class LabelledData:
    """N samples, each with an image or a row of features, its concepts and its label."""

    schema: Schema
    feature_names: tuple[str, ...]
    #: Empty for a table of features.
    images: Sequence[Path]
    #: [N, F], or None for images.
    features: Floats | None
    #: [N], positions in `schema.classes`.
    labels: Indices
    #: [N, K], in the order of `schema.concepts`. NaN is unknown.
    concepts: Floats
    #: The frame of each image, or None for a file with only one. Empty for a table of features.
    frames: Sequence[int | None] = field(kw_only=True)
    _splits: Indices = field(kw_only=True)
    _has_split_column: bool = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.labels)

    def split(self, name: str) -> "LabelledData":
        """The samples of "train", "val" or "test"; "all" gives every sample."""
        if name.casefold() == "all":
            return self
        if (split := SPLIT_SPELLINGS.get(name.casefold())) is None:
            raise InvalidInputError(
                f"A split is train, val, test or all, not {quoted(name)}.", reason="UNKNOWN_SPLIT"
            )
        rows = np.flatnonzero(self._splits == split)
        if not len(rows):
            sizes = np.bincount(self._splits, minlength=len(SPLITS))
            listed = ", ".join(f"{n}: {size}" for n, size in zip(SPLITS, sizes, strict=True))
            raise InvalidInputError(
                f"The data has no rows in the {SPLITS[split]} split ({listed}). "
                "Mark some in the `split` column of labels.csv, or use another split.",
                reason="EMPTY_SPLIT",
            )
        return self.take(rows)

    def take(self, indices: Sequence[int] | Indices) -> "LabelledData":
        """The samples at those positions, in that order."""
        rows = np.asarray(indices, dtype=np.int64)
        return replace(
            self,
            images=tuple(self.images[row] for row in rows.tolist()) if self.images else (),
            frames=tuple(self.frames[row] for row in rows.tolist()) if self.frames else (),
            features=None if self.features is None else self.features[rows],
            labels=self.labels[rows],
            concepts=self.concepts[rows],
            _splits=self._splits[rows],
        )

    def load_inputs(self, preprocessing: Preprocessing | None) -> Inputs:
        """What the encoder takes: uint8 [N, H, W, 3], or the features."""
        return self._inputs(slice(None), preprocessing)

    def input_batches(
        self, preprocessing: Preprocessing | None, batch_size: int
    ) -> Iterator[Inputs]:
        """The same inputs in order, with only one batch in memory."""
        for start in range(0, len(self), batch_size):
            yield self._inputs(slice(start, start + batch_size), preprocessing)

    def _inputs(self, rows: slice, preprocessing: Preprocessing | None) -> Inputs:
        if self.features is not None and preprocessing is None:
            return self.features[rows]
        if self.features is None and preprocessing is not None:
            return _read_images(self.images[rows], self.frames[rows], preprocessing)
        has, takes = ("features", "images") if preprocessing else ("images", "features")
        raise InvalidInputError(
            f"The data has {has}, and the model takes {takes}.", reason="WRONG_INPUT_KIND"
        )


def _read_images(
    paths: Sequence[Path], frames: Sequence[int | None], preprocessing: Preprocessing
) -> Pixels:
    pixels = np.empty((len(paths), preprocessing.height, preprocessing.width, 3), dtype=np.uint8)

    def read_one(row: int) -> None:
        pixels[row] = read_picture(paths[row], frames[row], preprocessing)

    with ThreadPoolExecutor(min(usable_cpus(), MOST_THREADS)) as pool:
        list(pool.map(read_one, range(len(paths))))
    return pixels
