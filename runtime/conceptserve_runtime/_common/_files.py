"""Writes files and folders so that a reader, or a crash, finds the old one or the new one."""

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from ._errors import InvalidInputError, NotFoundError


def cache_folder() -> Path:
    """Returns `CONCEPTSERVE_CACHE`, or else a folder in the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CONCEPTSERVE_CACHE") or home / "conceptserve")


def replace_file(path: Path, content: bytes) -> None:
    """Puts `content` at `path` in one rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = _hidden_sibling(path)
    try:
        _write_durably(staged, content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def require_new_folder(folder: Path, advice: str = "Give --out a new folder.") -> None:
    """Refuses to write over anything but an empty folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInputError(f"{folder} already exists. {advice}", reason="OUTPUT_EXISTS")


def replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Makes `folder` hold exactly `files`. An old folder goes only once the new one is in place."""
    folder = folder.resolve()
    staged, retired = _hidden_sibling(folder), _hidden_sibling(folder)
    staged.mkdir(parents=True)
    try:
        for name, content in files.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            _write_durably(staged / name, content)
        if folder.exists():
            folder.rename(retired)
        staged.rename(folder)
    except BaseException:
        if retired.exists() and not folder.exists():
            retired.rename(folder)
        shutil.rmtree(staged, ignore_errors=True)
        raise
    shutil.rmtree(retired, ignore_errors=True)


def _hidden_sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def read_file(path: Path) -> bytes:
    """Reads a user's file, or raises an error that says why it cannot be read."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {path}.", reason="FILE_NOT_FOUND") from None
    except OSError as error:
        raise InvalidInputError(
            f"{path} cannot be read: {error.strerror}.", reason="FILE_UNREADABLE"
        ) from None
