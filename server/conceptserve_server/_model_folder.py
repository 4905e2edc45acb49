"""Decides which of the versions on disk are served, and loads them."""

import logging
import time
from pathlib import Path

from conceptserve_runtime._bundle import read_manifest
from conceptserve_runtime._common import BundleError, ConceptError
from conceptserve_server._layout import Found, find_bundles, is_leftover, strays_among
from conceptserve_server._loading import Loaded, load
from conceptserve_server._process import Settings

logger = logging.getLogger(__name__)

# A load can also fail for a passing cause, such as a lack of memory.
_TRY_AGAIN_S = 60


class ModelFolder:
    """Raises at the start if a model has no working version. Later, a failure changes nothing."""

    def __init__(self, path: Path, settings: Settings, worker: int = 0) -> None:
        self._path = path
        self._settings = settings
        self._worker = worker
        self._served: dict[str, dict[Found, Loaded]] = {}
        self._failed: dict[Found, tuple[float, ConceptError]] = {}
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
    def served(self) -> list[Loaded]:
        """Every version that takes new inputs."""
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

    def _versions_on_disk(self) -> dict[str, list[Found]]:
        """Without the stray folders, each of which is logged once."""
        models, strays = {}, set()
        for name, folders in find_bundles(self._path).items():
            named = strays_among([found.version for found in folders])
            for found in folders:
                # A backup does not become the latest when the versions beside it are removed.
                was_left = found.folder in self._strays and is_leftover(found.version)
                if found.version in named or was_left:
                    strays.add(found.folder)
            if versions := [found for found in folders if found.folder not in strays]:
                models[name] = versions
        for folder in sorted(strays - self._strays):
            logger.warning(
                "Passed over %s, which is named like a stray folder and not like a version. "
                "To serve it, rename it to a number, such as 8, v1.2 or 2026-03-01.",
                folder,
            )
        self._strays = strays
        return models

    def _choose(self, name: str, on_disk: list[Found]) -> dict[Found, Loaded]:
        before, chosen = self._served.get(name, {}), {}
        for found in on_disk:
            if loaded := before.get(found) or self._try(found):
                chosen[found] = loaded
            else:  # If it is being overwritten, what it was before stays.
                chosen |= {old: each for old, each in before.items() if old.folder == found.folder}
            if len(chosen) == self._settings.max_versions:
                break
        return chosen or before

    def _try(self, found: Found) -> Loaded | None:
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
