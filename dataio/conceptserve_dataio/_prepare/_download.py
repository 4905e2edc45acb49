"""What the readers of downloads share."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from conceptserve_dataio._tables import open_text
from conceptserve_runtime._common import InvalidInputError, NotFoundError


@dataclass(frozen=True)
class Sample:
    """One row of `labels.csv`."""

    image: str
    label: str
    split: str
    cells: Sequence[object]


@dataclass(frozen=True)
class Download:
    """A data set as it was downloaded or drawn. The samples' paths are relative to `images`."""

    images: Path
    columns: Sequence[str]
    samples: Sequence[Sample]
    #: The concepts of the MixCEM paper's incomplete variant, if there is one.
    incomplete: Sequence[str] = ()


def find(source: Path, name: str) -> Path:
    """The file or folder of that name, which unpacking may have put a few folders down."""
    for depth in range(3):
        if found := sorted(source.glob("*/" * depth + name)):
            # Some tools unpack an archive into a second folder of its name.
            return found[0] / name if (found[0] / name).is_dir() else found[0]
    raise NotFoundError(
        f"There is no {name} in {source}. Give the folder that the download was unpacked in.",
        reason="DATA_NOT_FOUND",
    )


def records(path: Path) -> Iterator[list[str]]:
    """The words of each line that has any."""
    return filter(None, map(str.split, open_text(path)))


def shuffled(names: Iterable[str]) -> list[str]:
    """In an order that looks random, and is the same in any release and on any machine."""
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def draw_splits(names: Iterable[str], shares: Mapping[str, float]) -> dict[str, str]:
    """Each name's split: `shares` of them are held out, and the rest are for training."""
    order = shuffled(names)
    held_out = [split for split, share in shares.items() for _ in range(round(share * len(order)))]
    return dict(zip(order, held_out + ["train"] * (len(order) - len(held_out)), strict=True))


def damaged(source: Path, problem: str) -> InvalidInputError:
    """An error about the download as a whole."""
    return InvalidInputError(
        f"{source} is not the whole official download: {problem}.", reason="DOWNLOAD_DAMAGED"
    )
