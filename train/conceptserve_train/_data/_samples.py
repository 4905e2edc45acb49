"""Labelled samples as training and export read them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import Source, map_in_threads
from conceptserve_dataio._datasets import Preparation
from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._common import Floats, Inputs, track
from conceptserve_runtime._inputs import InputKind, padded_stack
from conceptserve_train._config import Augment
from ._augmentation import augment

#: What a backbone takes: a tensor, or one and the rows beside it.
Given = Tensor | Sequence[Tensor]
#: The input, the concepts and the label; and for a student, its teacher's features.
Item = tuple[Given, Tensor, Tensor, *tuple[Tensor, ...]]
# Of decoded inputs. At 128 pixels, that is 43,000 pictures.
_MOST_REMEMBERED_BYTES = 2 << 30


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
    #: [N, F], if each input has a row beside it. All else here is of the input without its row.
    rows: Tensor | None = None
    #: [N, width], for a student: its teacher's features.
    teacher_h: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Item:
        main = torch.from_numpy(self.read(index).copy())
        given = main if self.rows is None else (main, self.rows[index])
        item = given, self.concepts[index], self.labels[index]
        return item if self.teacher_h is None else (*item, self.teacher_h[index])

    def batches(self, size: int) -> Iterator[Tensor]:
        """Yields the inputs alone, in order."""
        for start in range(0, len(self), size):
            yield self.stack(range(start, min(start + size, len(self))))

    def stack(self, indices: range | list[int]) -> Tensor:
        """These inputs, as one batch."""
        return torch.from_numpy(padded_stack([self.read(index) for index in indices]))

    def sample(self, count: int) -> "Samples":
        """Returns a fixed random draw: the first rows of a sorted file would all be one class."""
        rows = np.random.default_rng(0).permutation(len(self))[:count].tolist()
        key = self.inputs_key and f"{self.inputs_key}:{count}"
        truth, beside = (self.concepts[rows], self.labels[rows]), self.rows
        return Samples(
            lambda i: self.read(rows[i]), *truth, key, rows=None if beside is None else beside[rows]
        )

    def features(self) -> Floats:
        """The rows of a model that has them: those beside the inputs, or else the inputs."""
        return (self.stack(range(len(self))) if self.rows is None else self.rows).numpy()

    def with_inputs(self, inputs: Tensor) -> "Samples":
        """The same truth, for inputs that are already in memory."""
        return replace(self, read=inputs.numpy().__getitem__, rows=None)

    def remembered(self) -> "Samples":
        """The same samples, with as many of their files decoded now as fit in the limit."""
        if self.inputs_key is None:  # A user's Dataset may give other inputs each time.
            return self
        kept, room = list[Inputs](), _MOST_REMEMBERED_BYTES
        with closing(map_in_threads(self.read, range(len(self)))) as decoded:
            for array in track(decoded, "Decoding inputs", len(self)):
                if (room := room - array.nbytes) < 0:
                    break
                kept.append(array)
        return replace(self, read=partial(_read_remembered, kept, self.read))

    def augmented(self, kind: Augment, preprocessing: Preprocessing) -> "Samples":
        """The same samples, changed at random each time that they are read."""
        size = (preprocessing.height, preprocessing.width)
        return replace(self, read=partial(_read_augmented, self.read, kind, size))

    def truth_digest(self) -> str:
        """Returns a digest of the labels and the concepts."""
        truth = self.concepts.nan_to_num(-1).numpy().tobytes() + self.labels.numpy().tobytes()
        return hashlib.sha256(truth).hexdigest()


def collate(items: Sequence[Item]) -> list[Any]:
    """Makes a batch, in which inputs of different lengths are padded."""
    inputs, *truth = zip(*items, strict=True)
    parts = [inputs] if isinstance(inputs[0], Tensor) else zip(*inputs, strict=True)
    given = [pad_sequence(list(part), batch_first=True) for part in parts]
    return [given if given[1:] else given[0], *map(default_collate, map(list, truth))]


def folder_samples(data: LabelledData, preparation: Preparation) -> Samples:
    """Converts one split of a data folder."""
    concepts, labels = torch.tensor(data.schema.levels(data.concepts)), torch.tensor(data.labels)
    kind = data._kind(preparation)
    if not data.input:
        rows = data.load_inputs(kind)
        key = hashlib.sha256(rows.data).hexdigest()
        return Samples(rows.__getitem__, concepts, labels, key, partial(str, key))
    main, beside = kind.parts[0], None if data.features is None else torch.tensor(data.features)
    stamps = [source.stamp() for source in data._sources]
    key = hashlib.sha256(repr((stamps, main.fields, main.files)).encode()).hexdigest()
    read, digest = partial(_read, data._sources, main), partial(_digest, data._sources, beside)
    return Samples(read, concepts, labels, key, digest, beside)


def joined(parts: Sequence[Samples]) -> Samples:
    """Puts the samples of several data folders one after another."""
    if len(parts) == 1:
        return parts[0]
    keys = [part.inputs_key or "" for part in parts]
    rows = [part.rows for part in parts if part.rows is not None]
    return Samples(
        partial(_read_joined, parts),
        torch.cat([part.concepts for part in parts]),
        torch.cat([part.labels for part in parts]),
        "+".join(keys) if all(keys) else None,
        partial(_joined_digest, parts),
        torch.cat(rows) if rows else None,
    )


def _read_joined(parts: Sequence[Samples], index: int) -> Inputs:
    for part in parts[:-1]:
        if index < len(part):
            return part.read(index)
        index -= len(part)
    return parts[-1].read(index)


def _joined_digest(parts: Sequence[Samples]) -> str:
    return "+".join(part.inputs_digest() for part in parts)


def _digest(sources: Sequence[Source], rows: Tensor | None) -> str:
    digest = hashlib.sha256(repr([source.digest() for source in sources]).encode())
    digest.update(b"" if rows is None else rows.numpy().tobytes())
    return digest.hexdigest()


def _read(sources: Sequence[Source], kind: InputKind, index: int) -> Inputs:
    return sources[index].prepare(kind).array


def _read_remembered(kept: Sequence[Inputs], read: Callable[[int], Inputs], index: int) -> Inputs:
    return kept[index] if index < len(kept) else read(index)


def _read_augmented(
    read: Callable[[int], Inputs], kind: Augment, size: tuple[int, int], index: int
) -> Inputs:
    return augment(read(index).astype(np.uint8, copy=False), kind, size)
