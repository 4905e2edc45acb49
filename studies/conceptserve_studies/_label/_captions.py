"""Has a captioner describe a data folder's pictures, for a model that reads the sentences alone."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from conceptserve_dataio._columns import (
    INPUT_COLUMNS,
    Source,
    label_column,
    map_in_threads,
    texts_of,
)
from conceptserve_dataio._datasets import CAPTIONING_FILE, LABELS_FILE, read_labels_table
from conceptserve_dataio._labelling import table_bytes
from conceptserve_export._captioner import PretrainedCaptioner
from conceptserve_runtime._common import (
    InvalidInputError,
    cache_folder,
    replace_file,
    replace_folder,
    require_new_folder,
    track,
)
from conceptserve_runtime._inputs import ImageInput, TextInput
from conceptserve_runtime._onnx import as_sentence
from conceptserve_train import TrainConfig
from conceptserve_train._data import full_precision
from conceptserve_train._training import choose_device

_BATCH = 8


def caption_folder(
    data: Path, out: Path, model: str, prompt: str, encoding: str | None = None
) -> list[str]:
    """Writes the table of `data` to `out`, with each picture's sentence in its place."""
    require_new_folder(out)
    table, pictures = read_labels_table(data, encoding), INPUT_COLUMNS[ImageInput.name]
    label_column(table)
    sources = pictures.sources(table)
    if table.find(TextInput.name):
        raise InvalidInputError(
            f"{table.source} has a column `text` already, where the sentences would go. Rename it.",
            reason="RESERVED_COLUMN",
        )
    captioner = PretrainedCaptioner(model, prompt)
    sentences = _sentences(captioner, sources)
    of_pictures = set(map(table.find, pictures.checks))
    kept = {each.name: texts_of(each) for each in table.columns if each not in of_pictures}
    files = {
        LABELS_FILE: table_bytes({TextInput.name: sentences, **kept}, table),
        CAPTIONING_FILE: captioner.captioning.model_dump_json(indent=2).encode(),
    }
    replace_folder(out, files)
    return sentences


@full_precision()
def _sentences(captioner: PretrainedCaptioner, sources: Sequence[Source]) -> list[str]:
    """Each is cached as soon as it is written, since a picture takes seconds on a CPU."""
    kind = ImageInput(captioner.preprocessing)
    # All are read first, so that a damaged one is not found after hours.
    digests = list(map_in_threads(lambda source: source.prepare(kind).digest, sources))
    captioner.net.to(choose_device(TrainConfig()))
    settings = hashlib.sha256(captioner.captioning.model_dump_json().encode()).hexdigest()
    paths = [cache_folder() / "sentences" / settings / digest for digest in digests]
    due = [*{p: each for p, each in zip(paths, sources, strict=True) if not p.is_file()}.items()]
    for start in track(range(0, len(due), _BATCH), "Sentences", -(-len(due) // _BATCH)):
        batch = due[start : start + _BATCH]
        written = captioner.write(np.stack([source.prepare(kind).array for _, source in batch]))
        for (path, source), text in zip(batch, written, strict=True):
            if not text.strip():
                raise InvalidInputError(
                    f"The captioner wrote nothing about {source}. Try another --prompt.",
                    reason="EMPTY_TEXT",
                )
            replace_file(path, as_sentence(text).encode())
    return [path.read_text("utf-8") for path in paths]
