"""Finds the bundles under a path: PATH itself, PATH/name, or PATH/name/version; or a .zip."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from conceptserve_runtime._bundle import HASHED_FILES, MANIFEST_FILE, holds_bundle, is_archive

_FILES = (MANIFEST_FILE, *HASHED_FILES)
SHADOW_SUFFIX = ".shadow"
# 7, v1.10, 2026-03-01, 20260301T120000Z.
_NUMBER = re.compile(r"v?[0-9]+([-._:+T][0-9]+)*Z?", re.IGNORECASE)
_LEFTOVER_WORDS = "backup|bak|broken|copy|disabled|failed|old|orig|partial|temp|tmp|wip"
_LEFTOVER = re.compile(rf"(?<![a-z])({_LEFTOVER_WORDS})(?![a-z])|~$|\([0-9]+\)$", re.IGNORECASE)


class BundleOnDisk(NamedTuple):
    """A bundle as it lay at one moment. It no longer compares equal once a file has changed."""

    folder: Path
    #: Empty for a lone bundle, which keeps its manifest's name.
    name: str
    version: str
    stamps: tuple[object, ...]

    @property
    def is_shadow(self) -> bool:
        """Whether it is to run beside the live version, and answer no one."""
        return self.version.lower().endswith(SHADOW_SUFFIX)


def find_bundles(path: Path) -> dict[str, list[BundleOnDisk]]:
    """Lists each model's bundles, the newest version first."""
    if lone := _found(path, "", ""):
        return {"": [lone]}
    models = {}
    for name, folder in _entries(path).items():
        if flat := _found(folder, name, ""):
            models[name] = [flat]
            continue
        try:
            versions = [_found(each, name, version) for version, each in _entries(folder).items()]
        except OSError as error:  # Loading it fails, and the other models are not held up.
            versions = [BundleOnDisk(folder, name, "", (error.errno,))]
        if found := [each for each in versions if each]:
            models[name] = sorted(found, key=lambda f: version_order(f.version))[::-1]
    return models


def version_order(version: str) -> tuple[list[str | int], str]:
    """Returns the key that sorts versions: 10 is after 9, and v1.10 after v1.9."""
    parts = re.split("([0-9]+)", version[:255])
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], version


def strays_among(names: Collection[str]) -> set[str]:
    """Picks those of a model's folders that are no versions, though they may sort as the latest."""
    strays = set(filter(is_leftover, names))
    if numbered := set(filter(_NUMBER.fullmatch, names)):
        for name in set(names) - numbered:
            # In any language, a copy is named as its original, with something added.
            if not (start := _NUMBER.match(name)) or start[0] in numbered:
                strays.add(name)
    return strays if len(strays) < len(names) else set()


def is_leftover(name: str) -> bool:
    """Whether it is named as people and programs name a copy that is not for use."""
    return bool(_LEFTOVER.search(name))


def _entries(path: Path) -> dict[str, Path]:
    """The folders and zipped bundles in `path`, by name. A folder hides its own zip."""
    try:
        entries = sorted(path.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    # A hidden folder may be a bundle that is still being written.
    visible = [e for e in entries if not e.name.startswith(".") and e.name != "lost+found"]
    # Any other zip is passed over, and so is one that is still being copied.
    zipped = {e.stem: e for e in visible if is_archive(e) and holds_bundle(e)}
    return zipped | {e.name: e for e in visible if not is_archive(e)}


def _found(folder: Path, name: str, version: str) -> BundleOnDisk | None:
    # Any one file will do: a bundle that lacks its manifest is reported, not passed over.
    try:
        files = [folder] if is_archive(folder) else [folder / file for file in _FILES]
        stamps = tuple(map(_stamp, files))
    except OSError as error:
        if not name:
            raise
        return BundleOnDisk(folder, name, version, (error.errno,))  # It counts as broken.
    return BundleOnDisk(folder, name, version, stamps) if any(stamps) else None


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
