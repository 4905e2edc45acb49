"""Finds the bundles under a path, and loads them."""

from collections.abc import Iterable
from pathlib import Path

from conceptserve_runtime._bundle import Bundle, read_bundle
from conceptserve_runtime._engine import Engine
from conceptserve_runtime._manifest import HASHED_FILES, MANIFEST_FILE
from conceptserve_server._settings import Settings


def load_engines(path: Path, settings: Settings) -> list[Engine]:
    """Loads one bundle, or each bundle in a folder. One that is damaged stops them all."""
    bundles: Iterable[Bundle]
    if folders := _bundles_in(path):
        # Folders' names are distinct, and an operator can change them; manifests' are neither.
        bundles = (_renamed(read_bundle(folder), folder.name) for folder in folders)
    else:
        bundles = [read_bundle(path)]
    return [Engine(bundle, settings.device, settings.encoder_threads) for bundle in bundles]


def describe_engine(engine: Engine) -> str:
    """The log's line about a model, which says where it runs and why."""
    manifest, graphs = engine.manifest, engine.graphs
    return (
        f"Loaded {manifest.name!r} ({manifest.family}, {manifest.precision}, "
        f"{len(manifest.concepts)} concepts, {len(manifest.classes)} classes) "
        f"on {graphs.device}. {graphs.device_note}"
    ).rstrip()


def _bundles_in(path: Path) -> list[Path]:
    if not path.is_dir() or _has_bundle_files(path):
        return []
    # A hidden folder may be a bundle that is still being written.
    visible = (entry for entry in sorted(path.iterdir()) if not entry.name.startswith("."))
    return list(filter(_has_bundle_files, visible))


def _has_bundle_files(folder: Path) -> bool:
    # Any one of them: a bundle that lost its manifest is reported, not passed over.
    return any((folder / name).exists() for name in (MANIFEST_FILE, *HASHED_FILES))


def _renamed(bundle: Bundle, name: str) -> Bundle:
    return Bundle(bundle.manifest.model_copy(update={"name": name}), bundle.files)
