"""Decides which of the versions on disk are served, and loads them."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from conceptserve_runtime._bundle import Bundle, read_bundle, read_manifest
from conceptserve_runtime._common import BundleError, ConceptError
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import Prepared
from conceptserve_runtime._onnx import GpuOptions, Tuning
from conceptserve_server._process import Settings, count_gpus
from ._layout import SHADOW_SUFFIX, BundleOnDisk, find_bundles, is_leftover, strays_among

logger = logging.getLogger(__name__)

# A load can also fail for a passing cause, such as a lack of memory.
_TRY_AGAIN_S = 60


@dataclass(frozen=True, eq=False)
class LoadedVersion:
    """An engine, and which version of its model it is."""

    engine: Engine
    #: Empty for a model that is served without versions.
    version: str = ""
    is_shadow: bool = False

    def __str__(self) -> str:
        """The log's line about it, which says where it runs and why."""
        manifest = self.engine.manifest
        version = f" version {self.version}" if self.version else ""
        version += " in shadow" * self.is_shadow
        return (
            f"Loaded {manifest.name!r}{version} ({manifest.family}, {manifest.precision}, "
            f"{len(manifest.concepts)} concepts, {self.engine.task.summary()}) "
            f"{self.engine.placement}"
        )


def load(found: BundleOnDisk, settings: Settings, worker: int) -> LoadedVersion:
    """Checks the bundle's checksums, replays its self-test, and answers once."""
    bundle = read_bundle(found.folder)
    if found.name:
        # Folders' names are distinct, and an operator can change them; manifests' are neither.
        bundle = Bundle(bundle.manifest.model_copy(update={"name": found.name}), bundle.files)
    gpus = count_gpus() if worker and settings.device != "cpu" else 1
    asked = {Tuning.TENSORRT: settings.tensorrt, Tuning.CUDA_GRAPHS: settings.cuda_graphs}
    gpu = GpuOptions(
        index=worker % (gpus or 1),
        memory_limit_mb=settings.gpu_memory_limit_mb,
        max_batch_size=settings.max_batch_size or 32,
        tunings=frozenset(tuning for tuning, is_on in asked.items() if is_on),
        tensorrt_cache=settings.tensorrt_cache,
    )
    engine = Engine(bundle, settings.device, settings.encoder_threads, gpu)
    _warm(engine)
    version = found.version[: -len(SHADOW_SUFFIX)] if found.is_shadow else found.version
    return LoadedVersion(engine, version, found.is_shadow)


def _warm(engine: Engine) -> None:
    """Answers once, so that no caller gets the slow first run."""
    (encoded,) = engine.encode([Prepared(engine.input.blank(1)[0], "0" * 64)])
    engine.decide([engine.review(encoded)])


class ModelFolder:
    """The models under one path, with their working versions loaded.

    Making it raises if a model has no working version. Later, a failure changes nothing.
    """

    def __init__(self, path: Path, settings: Settings, worker: int = 0) -> None:
        self._path = path
        self._settings = settings
        self._worker = worker
        self._served: dict[str, dict[BundleOnDisk, LoadedVersion]] = {}
        self._failed: dict[BundleOnDisk, tuple[float, ConceptError]] = {}
        self._missing: set[str] = set()
        self._strays: set[Path] = set()
        if not (on_disk := self._versions_on_disk()):
            read_manifest(path)  # Says why it is no bundle.
        for name, versions in on_disk.items():
            self._served[name] = self._choose(name, versions)
            if not self._served[name]:
                raise self._failed[versions[0]][1]
        for _, error in self._failed.values():
            _log_refusal(error)

    @property
    def served(self) -> list[LoadedVersion]:
        """Every version that takes new inputs, shadows too."""
        return [loaded for versions in self._served.values() for loaded in versions.values()]

    @property
    def broken(self) -> list[str]:
        """For each version on disk that does not load, its model's name."""
        lone = [each.engine.manifest.name for each in self._served.get("", {}).values()]
        return [found.name or "".join(lone) for found in self._failed]

    def refresh(self) -> None:
        """Looks at the disk again. Slow if there is something to load."""
        on_disk, known = self._versions_on_disk(), set(self._failed)
        served = {name: self._choose(name, versions) for name, versions in on_disk.items()}
        # Replacing a folder takes two renames, so a model has to be missing twice.
        missing = self._served.keys() - on_disk.keys()
        served |= {name: self._served[name] for name in missing - self._missing}
        self._served, self._missing = served, missing
        present = {found for versions in on_disk.values() for found in versions}
        self._failed = {found: why for found, why in self._failed.items() if found in present}
        for found in self._failed.keys() - known:
            _log_refusal(self._failed[found][1])

    def _versions_on_disk(self) -> dict[str, list[BundleOnDisk]]:
        """Lists each model's versions, without the stray folders, which are logged once."""
        models, strays = {}, set()
        for name, folders in find_bundles(self._path).items():
            named = strays_among([found.version for found in folders if not found.is_shadow])
            for found in folders:
                # A backup does not become the latest when the versions beside it are removed.
                was_left = found.folder in self._strays and is_leftover(found.version)
                if found.version in named or was_left:
                    strays.add(found.folder)
            versions = [found for found in folders if found.folder not in strays]
            if not all(found.is_shadow for found in versions):
                models[name] = sorted(versions, key=lambda found: found.is_shadow)
        for folder in sorted(strays - self._strays):
            logger.warning(
                "Passed over %s, which is named like a stray folder and not like a version. "
                "To serve it, rename it to a number, such as 8, v1.2 or 2026-03-01.",
                folder,
            )
        self._strays = strays
        return models

    def _choose(self, name: str, on_disk: list[BundleOnDisk]) -> dict[BundleOnDisk, LoadedVersion]:
        """Picks the newest versions that work, and beside them the newest shadow that does."""
        before, most = self._served.get(name, {}), self._settings.max_versions
        live = self._newest([found for found in on_disk if not found.is_shadow], before, most)
        live = live or {found: each for found, each in before.items() if not found.is_shadow}
        return live and live | self._newest([f for f in on_disk if f.is_shadow], before, 1)

    def _newest(
        self, on_disk: list[BundleOnDisk], before: dict[BundleOnDisk, LoadedVersion], most: int
    ) -> dict[BundleOnDisk, LoadedVersion]:
        chosen = {}
        for found in on_disk:
            if loaded := before.get(found) or self._try(found):
                chosen[found] = loaded
            else:  # If it is being overwritten, what it was before stays.
                chosen |= {old: each for old, each in before.items() if old.folder == found.folder}
            if len(chosen) == most:
                break
        return chosen

    def _try(self, found: BundleOnDisk) -> LoadedVersion | None:
        if found in self._failed and time.monotonic() < self._failed[found][0]:
            return None
        try:
            loaded = load(found, self._settings, self._worker)
        except Exception as raised:
            # A new error, since this one's traceback holds the bundle's bytes.
            reason = raised.reason if isinstance(raised, ConceptError) else None
            error = BundleError(str(raised) or repr(raised), reason=reason)
            self._failed[found] = time.monotonic() + _TRY_AGAIN_S, error
            return None
        self._failed.pop(found, None)
        return loaded


def _log_refusal(error: ConceptError) -> None:
    logger.error("A version is not served: %s", error.message)
