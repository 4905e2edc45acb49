"""Labelled samples as training and export read them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import read_picture
from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._common import Inputs, read_file
from conceptserve_train._config import Augment
from ._augmentation import augment

Item = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Samples(Dataset[Item]):
    """A Dataset of (input, concepts, label), with its truth in memory and inputs read on demand."""

    read: Callable[[int], Inputs]
    concepts: Tensor  # [N, K], NaN where unknown; a measured one as its level
    labels: Tensor  # [N], or [N, L] for multi-label
    #: Identifies the inputs, for the feature cache. None if they cannot be told apart cheaply.
    inputs_key: str | None = None
    #: Gives a digest of what the inputs hold, wherever they are stored. That can take a while.
    inputs_digest: Callable[[], str] = str

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Item:
        return torch.from_numpy(self.read(index).copy()), self.concepts[index], self.labels[index]

    def batches(self, size: int) -> Iterator[Tensor]:
        """Yields the inputs alone, in order."""
        for start in range(0, len(self), size):
            yield self.stack(range(start, min(start + size, len(self))))

    def stack(self, indices: range | list[int]) -> Tensor:
        """These inputs, as one batch."""
        return torch.from_numpy(np.stack([self.read(index) for index in indices]))

    def sample(self, count: int) -> "Samples":
        """Returns a fixed random draw: the first rows of a sorted file would all be one class."""
        rows = np.random.default_rng(0).permutation(len(self))[:count].tolist()
        key = self.inputs_key and f"{self.inputs_key}:{count}"
        return Samples(lambda i: self.read(rows[i]), self.concepts[rows], self.labels[rows], key)

    def with_inputs(self, inputs: Tensor) -> "Samples":
        """The same truth, for inputs that are already in memory."""
        return replace(self, read=inputs.numpy().__getitem__)

    def augmented(self, kind: Augment, preprocessing: Preprocessing) -> "Samples":
        """The same samples, changed at random each time that they are read."""
        size = (preprocessing.height, preprocessing.width)
        return replace(self, read=partial(_read_augmented, self.read, kind, size))

    def truth_digest(self) -> str:
        """Returns a digest of the labels and the concepts."""
        truth = self.concepts.nan_to_num(-1).numpy().tobytes() + self.labels.numpy().tobytes()
        return hashlib.sha256(truth).hexdigest()


def folder_samples(data: LabelledData, preprocessing: Preprocessing | None) -> Samples:
    """Converts one split of a data folder."""
    concepts, labels = torch.tensor(data.schema.levels(data.concepts)), torch.tensor(data.labels)
    if preprocessing is None or data.features is not None:
        rows = data.load_inputs(preprocessing)
        key = hashlib.sha256(rows.data).hexdigest()
        return Samples(rows.__getitem__, concepts, labels, key, partial(str, key))
    pictures = list(zip(data.images, data.frames, strict=True))
    stamps = [_stamp(path) if frame is None else (*_stamp(path), frame) for path, frame in pictures]
    key = hashlib.sha256(repr(stamps).encode()).hexdigest()
    read = partial(_read_image, data, preprocessing)
    return Samples(read, concepts, labels, key, partial(_files_digest, pictures))


def joined(parts: Sequence[Samples]) -> Samples:
    """Puts the samples of several data folders one after another."""
    if len(parts) == 1:
        return parts[0]
    keys = [part.inputs_key or "" for part in parts]
    return Samples(
        partial(_read_joined, parts),
        torch.cat([part.concepts for part in parts]),
        torch.cat([part.labels for part in parts]),
        "+".join(keys) if all(keys) else None,
        partial(_joined_digest, parts),
    )


def _read_joined(parts: Sequence[Samples], index: int) -> Inputs:
    for part in parts[:-1]:
        if index < len(part):
            return part.read(index)
        index -= len(part)
    return parts[-1].read(index)


def _joined_digest(parts: Sequence[Samples]) -> str:
    return "+".join(part.inputs_digest() for part in parts)


def _files_digest(pictures: list[tuple[Path, int | None]]) -> str:
    of_file = {path: hashlib.sha256(read_file(path)).digest() for path in dict(pictures)}
    digests = [(of_file[path], frame) for path, frame in pictures]
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def _stamp(path: Path) -> tuple[str, int, int]:
    if not path.is_file():
        return str(path), 0, 0  # Reading it gives the error.
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def _read_image(data: LabelledData, preprocessing: Preprocessing, index: int) -> Inputs:
    return read_picture(data.images[index], data.frames[index], preprocessing)


def _read_augmented(
    read: Callable[[int], Inputs], kind: Augment, size: tuple[int, int], index: int
) -> Inputs:
    return augment(read(index).astype(np.uint8, copy=False), kind, size)
