"""A bundle as one `.zip`, which holds the files of its folder. It is read in memory."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from conceptserve_runtime._common import BundleError
from ._manifest import MANIFEST_FILE

# An ONNX file cannot be larger than the first. A small archive could otherwise fill the memory.
_MOST_BYTES, _MOST_MANIFEST_BYTES = 2**31, 2**26


def is_archive(path: Path) -> bool:
    """Whether the path is, or is to become, a bundle in one file."""
    return path.suffix.casefold() == ".zip" and not path.is_dir()


def archive_of(files: Mapping[str, bytes]) -> bytes:
    """Packs the files. They get no dates, so the same files give the same archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def member_names(path: Path) -> list[str]:
    """Lists the archive's files; none if it is no archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return []


def holds_bundle(path: Path) -> bool:
    """Whether the file is a whole archive with a manifest in it."""
    return any(_as_path(name).name == MANIFEST_FILE for name in member_names(path))


def read_member(path: Path, name: str) -> bytes:
    """Reads one file of the bundle, which may be in a folder, as when a file manager packs it."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {_as_path(m.filename): m for m in archive.infolist()}
            folders = [member.parent for member in members if member.name == MANIFEST_FILE]
            if len(folders) != 1:
                raise BundleError(
                    f"{path} is not a bundle: it holds {len(folders)} files named {MANIFEST_FILE}, "
                    "and a bundle has one.",
                    reason="BUNDLE_MISSING",
                )
            if (member := members.get(folders[0] / name)) is None:
                raise BundleError(f"{path} is damaged: it has no {name}.")
            most = _MOST_MANIFEST_BYTES if name == MANIFEST_FILE else _MOST_BYTES
            if member.file_size > most:
                raise BundleError(f"{path} is damaged: its {name} is over {most >> 20} MiB.")
            with archive.open(member) as file:
                return file.read(member.file_size)
    except BundleError:
        raise
    except Exception as error:  # Those of zipfile, zlib and lzma share no base class.
        raise BundleError(
            f"{path} cannot be read as a zip file: {error}. Copy or export the bundle again."
        ) from None


def _as_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))  # Windows PowerShell writes backslashes.
