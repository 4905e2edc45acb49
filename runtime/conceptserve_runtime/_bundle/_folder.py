"""Reads and writes a bundle's folder or zip. Half of one is never seen, nor a damaged one read."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from conceptserve_runtime._common import (
    BundleError,
    InvalidInputError,
    describe_invalid,
    quoted,
    replace_file,
    replace_folder,
)
from ._archive import archive_of, is_archive, member_names, read_member
from ._captioning import CAPTIONER_FILES
from ._formats import TOKENIZER_FILE
from ._manifest import FORMAT_VERSION, HASHED_FILES, MANIFEST_FILE, REQUIREMENTS, Manifest


@dataclass(frozen=True)
class Bundle:
    """A manifest, and the bytes of the files whose checksums it holds."""

    manifest: Manifest
    files: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def seal(cls, manifest: Manifest, files: Mapping[str, bytes]) -> "Bundle":
        """Makes a bundle whose manifest has the files' checksums, and lists what it requires."""
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        requires = [name for name, is_used in REQUIREMENTS.items() if is_used(manifest)]
        fields = manifest.model_dump() | {"files": checksums, "requires": requires}
        return cls(Manifest.model_validate(fields), files)


def read_manifest(folder: Path) -> Manifest:
    """Reads a bundle's manifest, and none of its graphs."""
    path = folder / MANIFEST_FILE
    if not (folder if is_archive(folder) else path).is_file():
        raise BundleError(f"{folder} is not a bundle: {_why_not(folder)}", reason="BUNDLE_MISSING")
    try:
        fields = json.loads(_read(path))
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{path} is damaged: it is not valid JSON ({error}).") from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise BundleError(f"{path} is damaged: it has no valid `format_version`.")
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{folder} has bundle format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade conceptserve.",
            reason="BUNDLE_TOO_NEW",
        )
    # Before the fields are checked: a feature that is unknown here may give them other forms.
    required = fields.get("requires") if isinstance(fields.get("requires"), list) else []
    if unknown := [name for name in required if isinstance(name, str) and name not in REQUIREMENTS]:
        raise BundleError(
            f"{folder} requires {quoted(unknown, 400)}, which this release does not have. "
            "Upgrade conceptserve.",
            reason="BUNDLE_TOO_NEW",
        )
    try:
        manifest = Manifest.model_validate(fields, extra="ignore")
    except ValidationError as error:
        raise BundleError(f"{path} is damaged: {describe_invalid(error)}.") from None
    if set(manifest.files) != set(names := manifest.file_names):
        raise BundleError(f"{path} is damaged: `files` must list {', '.join(names)}.")
    return manifest


def read_bundle(folder: Path) -> Bundle:
    """Reads a bundle and verifies its checksums. The bytes that are checked are those that run."""
    manifest = read_manifest(folder)
    files = {name: _read(folder / name) for name in manifest.file_names}
    for name, content in files.items():
        if hashlib.sha256(content).hexdigest() != manifest.files[name]:
            raise BundleError(
                f"{folder / name} is damaged: its SHA-256 differs from the manifest's. "
                "Copy or export the bundle again."
            )
    return Bundle(manifest, files)


def check_destination(folder: Path) -> None:
    """Raises unless the folder is new, empty or an earlier bundle: nothing else is replaced."""
    if not folder.exists():
        return
    ours = {MANIFEST_FILE, *HASHED_FILES}
    optional = {TOKENIZER_FILE, *CAPTIONER_FILES}
    if is_archive(folder):
        is_ours = set(member_names(folder)) - optional == ours
    else:
        if (folder / MANIFEST_FILE).exists():  # By itself, a tokenizer is the user's own.
            ours |= optional
        is_ours = folder.is_dir() and all(entry.name in ours for entry in folder.iterdir())
    if not is_ours:
        raise InvalidInputError(
            f"{folder} exists and holds more than a bundle, so it is left alone. "
            "Choose another place.",
            reason="OUTPUT_EXISTS",
        )


def write_bundle(bundle: Bundle, folder: Path) -> None:
    """Writes the bundle beside `folder`, then renames it into place."""
    check_destination(folder)
    files = {**bundle.files, MANIFEST_FILE: bundle.manifest.to_json().encode()}
    if is_archive(folder):
        replace_file(folder, archive_of(files))
    else:
        replace_folder(folder, files)


def _read(path: Path) -> bytes:
    if is_archive(path.parent):
        return read_member(path.parent, path.name)
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"The bundle's {path} cannot be read: {error.strerror}.") from None


def _why_not(folder: Path) -> str:
    if not folder.exists():
        return f"there is no such {'file' if is_archive(folder) else 'folder'}."
    if not folder.is_dir():
        return "it is a file, and a bundle is a folder or a .zip."
    if (folder / "weights.safetensors").exists():
        return "it looks like a training run. `conceptserve export` makes a bundle from it."
    return f"it has no {MANIFEST_FILE}."
