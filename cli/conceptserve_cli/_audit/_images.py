"""Finds the file, and the frame of it, that an audit record's digest stands for."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from conceptserve._transport import MAX_MESSAGE_BYTES
from conceptserve_runtime._common import ConceptError
from conceptserve_runtime._inputs import read_image

# Where no record gives the frame, this many are tried for each file that has several.
_MOST_FRAMES = 10_000


class Picture(NamedTuple):
    """What was reviewed."""

    path: Path
    #: Empty if none is needed.
    frame: str
    #: The same for every frame of the file.
    file_digest: str


def find_pictures(folder: Path, frames: Mapping[str, str | None]) -> dict[str, Picture]:
    """By input digest. `frames` has each wanted digest's frame, as in `FinalReview`."""
    found: dict[str, Picture] = {}
    stated = {0, *(int(frame) for frame in frames.values() if frame)}
    unstated = {digest for digest, frame in frames.items() if frame is None}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256")
        is_searched = bool(unstated) and _has_several_frames(path)
        tried = {*stated, *range(_MOST_FRAMES)} if is_searched else stated
        for number, digest in _input_digests(content, tried):
            if digest in frames and digest not in found:
                frame = str(number) if number or is_searched else frames[digest] or ""
                found[digest] = Picture(path, frame, content.hexdigest())
                unstated.discard(digest)
    return found


def _input_digests(content: "hashlib._Hash", frames: set[int]) -> Iterator[tuple[int, str]]:
    """Each frame's digest, as `Engine.prepare` makes it."""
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
