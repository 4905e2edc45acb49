"""Has a captioner describe a data folder's pictures, for a model that reads the sentences alone."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from conceptserve_dataio import _columns
from conceptserve_dataio._columns import SPLITS, TRAIN, Source, texts_of
from conceptserve_dataio._datasets import CAPTIONING_FILE, LABELS_FILE, read_labels_table
from conceptserve_dataio._labelling import table_bytes
from conceptserve_export._captioner import PretrainedCaptioner, tune_captioner
from conceptserve_runtime._common import (
    Indices,
    InvalidInputError,
    replace_folder,
    require_new_folder,
    track,
)
from conceptserve_runtime._inputs import ImageInput, TextInput
from conceptserve_train import TrainConfig
from conceptserve_train._data import cached, full_precision, weights_digest
from conceptserve_train._training import choose_device

#: In the new data folder, where a tuned captioner is kept.
_TUNED_FOLDER = "captioner"
_BATCH, _MOST_TUNED_ON = 16, 1000


@full_precision()
def caption_folder(
    data: Path,
    out: Path,
    model: str,
    prompt: str,
    encoding: str | None = None,
    *,
    tune: bool = False,
) -> list[str]:
    """Writes the table of `data` to `out`, with each picture's sentence in its place.

    With `tune`, the captioner first learns from the training split what tells the classes apart.
    """
    require_new_folder(out)
    table, pictures = read_labels_table(data, encoding), _columns.INPUT_COLUMNS[ImageInput.name]
    label, sources = _columns.label_column(table), pictures.sources(table)
    if table.find(TextInput.name):
        raise InvalidInputError(
            f"{table.source} has a column `text` already, where the sentences would go. Rename it.",
            reason="RESERVED_COLUMN",
        )
    dropped = {*map(table.find, pictures.checks)}
    if tune:
        # They are written down, or `train` could test on a picture that the captioner learned from.
        splits = _columns.row_splits(table, _columns.label_reader("class"), pictures, ())
        tuned_on = np.random.default_rng(0).permutation(np.flatnonzero(splits == TRAIN))
        _require_classes(label.codes[tuned_on := tuned_on[:_MOST_TUNED_ON]])
        dropped.add(table.find("split"))
    columns = {each.name: texts_of(each) for each in table.columns if each not in dropped}

    captioner, files = PretrainedCaptioner(model, prompt), {}
    seen = _Seen(captioner, sources)
    if tune:
        tune_captioner(captioner, seen.of(tuned_on.tolist()), label.codes[tuned_on])
        columns, files = {"split": [SPLITS[each] for each in splits], **columns}, _saved(captioner)
    sentences = _sentences(captioner, seen, sources)
    captioning = captioner.captioning().model_copy(update={"model": _TUNED_FOLDER} if tune else {})
    files[CAPTIONING_FILE] = captioning.model_dump_json(indent=2).encode()
    files[LABELS_FILE] = table_bytes({TextInput.name: sentences, **columns}, table)
    replace_folder(out, files)
    return sentences


class _Seen:
    """The pictures' embeddings. Each is cached on disk, since one takes seconds on a CPU."""

    def __init__(self, captioner: PretrainedCaptioner, sources: Sequence[Source]) -> None:
        self._captioner, self._sources = captioner, sources
        self._kind, parts = ImageInput(captioner.preprocessing), captioner.net.model
        # All are read first, so that a damaged one is not found after hours.
        digests = list(_columns.map_in_threads(lambda s: s.prepare(self._kind).digest, sources))
        tower = weights_digest(parts.vision_model) + weights_digest(parts.connector)
        self._keys = [tower + digest for digest in digests]
        captioner.net.to(choose_device(TrainConfig()))
        for row in track(range(len(sources)), "Looking at the pictures", len(sources)):
            self.of([row])

    def of(self, rows: Sequence[int]) -> Tensor:
        return torch.cat([cached(self._keys[row], partial(self._see, row)) for row in rows])

    def _see(self, row: int) -> Tensor:
        return self._captioner.see(self._sources[row].prepare(self._kind).array[None].copy())


def _require_classes(labels: Indices) -> None:
    if not 2 <= len(np.unique(labels)) <= len(labels) / 2:
        raise InvalidInputError(
            "--tune needs a label that is one of two or more classes, with several training "
            f"pictures of each. There are {len(np.unique(labels))} among {len(labels)} pictures.",
            reason="INVALID_SETTING",
        )


def _sentences(captioner: PretrainedCaptioner, seen: _Seen, sources: Sequence[Source]) -> list[str]:
    rows = range(len(sources))
    batches = [rows[start : start + _BATCH] for start in rows[::_BATCH]]
    written = (
        captioner.write(seen.of(batch)) for batch in track(batches, "Sentences", len(batches))
    )
    sentences = [sentence for batch in written for sentence in batch]
    if "" in sentences:
        picture = sources[sentences.index("")]
        message = f"The captioner wrote nothing about {picture}. Try another --prompt."
        raise InvalidInputError(message, reason="EMPTY_TEXT")
    return sentences


def _saved(captioner: PretrainedCaptioner) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        captioner.save(folder)
        return {
            f"{_TUNED_FOLDER}/{path.name}": path.read_bytes() for path in Path(folder).iterdir()
        }
