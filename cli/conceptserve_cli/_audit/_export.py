"""Finds the files of the final reviews, and writes the reviews as a `labels.csv`."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from conceptserve._transport import MAX_MESSAGE_BYTES
from conceptserve_dataio._tables import csv_bytes
from conceptserve_runtime._common import ConceptError, InvalidInputError, quoted
from conceptserve_runtime._inputs import read_image
from ._reviews import ImageFile, Review, Reviews

# Where no record gives the frame, this many are tried for each file that has several.
_MOST_FRAMES = 10_000


def find_pictures(folder: Path, reviews: Reviews) -> None:
    """Gives each review the first file under `folder` that has its input's digest."""
    if kind := next((review.input for review in reviews if review.input), ""):
        raise InvalidInputError(
            f"--images finds pictures, and this model takes {kind}s, of which the log has only "
            "digests. Leave it out and match the rows by `subject`, or use `cases export`.",
            reason="WRONG_INPUT_KIND",
        )
    stated, unstated = {0, *reviews.stated_frames()}, reviews.count_unstated_frames()
    for path in _files(folder):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256")
        is_searched = bool(unstated) and _has_several_frames(path)
        tried = {*stated, *range(_MOST_FRAMES)} if is_searched else stated
        for number, digest in _input_digests(content, tried):
            if wanted := reviews.wanted(digest):
                (recorded,) = wanted
                frame = str(number) if number or is_searched else recorded or ""
                reviews.set_picture(digest, ImageFile(str(path), frame, content.hexdigest()))
                unstated -= recorded is None


def _files(folder: Path) -> Iterator[Path]:
    """Yields the files of `sorted(folder.rglob("*"))`, without listing the whole tree first."""
    try:
        names = sorted((path.name for path in folder.iterdir()), key=os.path.normcase)
    except PermissionError:
        return
    for path in map(folder.joinpath, names):
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _files(path)


def _input_digests(content: "hashlib._Hash", frames: set[int]) -> Iterator[tuple[int, str]]:
    """Yields each frame's digest, as `Engine.prepare` makes it."""
    for frame in frames:
        digest = content.copy()
        digest.update(f"frame {frame}".encode() if frame else b"")
        yield frame, digest.hexdigest()


def _has_several_frames(path: Path) -> bool:
    if path.stat().st_size > MAX_MESSAGE_BYTES:
        return False
    try:
        # A file with one frame is refused from its header, and so is never decoded.
        read_image(path.read_bytes(), None, frame=1)
    except ConceptError:
        return False
    return True


def write_labels(reviews: Reviews, out: Path | None) -> None:
    """Writes the table to a new file, or to standard output. A failure leaves no file."""
    # Made in full first, so that an export which is refused or stopped has written nothing.
    with tempfile.TemporaryFile() as table:
        table.writelines(csv_bytes([row]) for row in _rows(reviews, out.parent if out else Path()))
        table.seek(0)
        if out is None:
            shutil.copyfileobj(table, sys.stdout.buffer)
            return
        file = out.open("xb")
        try:
            with file:
                shutil.copyfileobj(table, file)
        except BaseException:
            out.unlink()
            raise


def _rows(reviews: Reviews, base: Path) -> Iterator[list[str]]:
    """Yields the header and the rows, with paths relative to `base`."""
    own, concepts = _columns(reviews, base)
    yield [*own, *concepts]
    for review in reviews:
        cells = _own_cells(review, base)
        yield [*(cells[name] for name in own), *(review.certain.get(c, "") for c in concepts)]


def _columns(reviews: Iterable[Review], base: Path) -> tuple[list[str], list[str]]:
    """Returns the table's own columns, and the concepts that were corrected."""
    concepts: dict[str, str] = {}
    has_frames, first = False, "image"
    for review in reviews:
        has_frames |= bool(_own_cells(review, base)["frame"])
        concepts |= review.certain
        # Not under `text`, where `train` would learn from the digests as if they were the texts.
        first = "digest" if review.input else first
    own = [first, "frame", "label", "subject"]
    if not has_frames:
        own.remove("frame")
    if clashes := [name for name in concepts if name.casefold() in own]:
        raise InvalidInputError(
            f"The concept {quoted(clashes[0])} cannot be exported: a labels.csv has a column of "
            "that name with another meaning.",
            reason="RESERVED_COLUMN",
        )
    return own, list(concepts)


def _own_cells(review: Review, base: Path) -> dict[str, str]:
    picture = review.picture
    return {
        "image": _relative(picture.path, base) if picture else review.input_digest,
        "digest": review.input_digest,
        "frame": picture.frame if picture else review.frame or "",
        "label": review.label,
        # One subject for all frames of a file keeps them in one split.
        "subject": review.case_id or (picture.file_digest if picture else review.input_digest),
    }


def _relative(path: str, base: Path) -> str:
    text = Path(os.path.relpath(path, base)).as_posix()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(
            f"The path {text!a} is not UTF-8, so a labels.csv cannot hold it. Rename the file.",
            reason="INVALID_PATH",
        ) from None
    return text
