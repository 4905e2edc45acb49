"""Writes a data folder, whole or not at all, from a download or from the drawn sample."""

import os
import secrets
import shutil
import tempfile
from pathlib import Path

from conceptserve_dataio._datasets import LABELS_FILE
from conceptserve_dataio._tables import csv_bytes
from conceptserve_runtime._common import InvalidInputError, track
from ._awa2 import read_awa2
from ._celeba import read_celeba
from ._cub import read_cub
from ._download import Download, damaged
from ._sample import draw_sample
from ._wbcatt import read_wbcatt

_READERS = {"cub": read_cub, "awa2": read_awa2, "celeba": read_celeba, "wbcatt": read_wbcatt}
_SUBSET_FILE = "incomplete.txt"


def prepare_data(name: str, source: Path, out: Path) -> Download:
    """Converts the download in `source`, which is only read, to a data folder that stands alone."""
    _require_empty(out)
    try:
        download = _READERS[name](source)
    except (ValueError, KeyError, IndexError) as error:
        raise damaged(source, f"its index files do not fit together ({error!r})") from error
    if not download.samples:
        raise damaged(source, "it lists no images")
    if missing := [s.image for s in download.samples if not _is_within(download.images, s.image)]:
        example = download.images / missing[0]
        raise damaged(source, f"{len(missing)} of its images are missing, such as {example}")
    _write_atomically(download, out)
    return download


def prepare_sample(out: Path) -> Download:
    """Draws the sample data set, and writes it as a data folder."""
    _require_empty(out)
    with tempfile.TemporaryDirectory() as drawings:
        sample = draw_sample(Path(drawings))
        _write_atomically(sample, out)
    return sample


def _require_empty(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InvalidInputError(
            f"{out} exists and is not an empty folder. Choose another.", reason="OUT_NOT_EMPTY"
        )


def _write_atomically(download: Download, out: Path) -> None:
    out = out.resolve()
    staged = out.with_name(f".{out.name}.{secrets.token_hex(4)}.partial")
    staged.mkdir(parents=True)
    try:
        _write(download, staged)
        if out.exists():
            out.rmdir()
        staged.rename(out)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _is_within(folder: Path, image: str) -> bool:
    return not Path(image).anchor and ".." not in Path(image).parts and (folder / image).is_file()


def _write(download: Download, folder: Path) -> None:
    images = dict.fromkeys(sample.image for sample in download.samples)
    for image in track(images, "Images", len(images)):
        original, target = (download.images / image).resolve(), folder / "images" / image
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(original, target)  # Takes no space, and outlives the download.
        except OSError:
            shutil.copyfile(original, target)
    header = ["image", "label", "split", *download.columns]
    rows = [[f"images/{s.image}", s.label, s.split, *s.cells] for s in download.samples]
    (folder / LABELS_FILE).write_bytes(csv_bytes([header, *rows]))
    if download.incomplete:
        (folder / _SUBSET_FILE).write_text("\n".join(download.incomplete) + "\n", "utf-8")
