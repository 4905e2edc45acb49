"""Says which version of which model a request is for."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection

from conceptserve_runtime._advice import Adviser
from conceptserve_runtime._common import (
    ConceptError,
    DeviceFailedError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    quoted,
    suggestion,
)
from conceptserve_runtime._decision import Encoded
from conceptserve_server._call import RetryableError
from conceptserve_server._process import Settings
from conceptserve_server._queues import Batcher, EncoderQueue, Pools
from conceptserve_server._telemetry import Metrics
from ._folder import LoadedVersion
from ._layout import strays_among, version_order
from ._shadow import Shadow

logger = logging.getLogger(__name__)

# Bounds how long one run of the head holds the event loop.
_MAX_HEAD_BATCH = 64
# A run of the head costs about as much for one row as for six more.
_HEAD_GATHERS = 16


class ServedModel:
    """One version of a model, with its queues. A call keeps to one from its start to its end."""

    def __init__(
        self,
        loaded: LoadedVersion,
        pools: Pools,
        metrics: Metrics,
        settings: Settings,
        on_device_failure: Callable[[DeviceFailedError], object],
    ) -> None:
        self.engine = engine = loaded.engine
        self.manifest, self.adviser = engine.manifest, Adviser(engine)
        self.name, self.version = name, version = engine.manifest.name, loaded.version
        #: How its states name it.
        self.label = f"{name}/{version}" if version else name
        self.model_id = engine.manifest.model_id
        self.encoder_queue = EncoderQueue(engine, pools, metrics, settings, on_device_failure)
        #: Apart from the encoder's, so that a correction never waits behind images.
        self.head_queue = Batcher(
            engine.decide,
            metrics.batch_observer(name, "head"),
            max_size=_MAX_HEAD_BATCH,
            gather=_HEAD_GATHERS,
        )
        self.corrections = metrics.correction_counter(name, self.manifest.concepts)


class Registry:
    """The served versions, and the retired ones that still answer for their states."""

    def __init__(
        self,
        serve: Callable[[LoadedVersion], ServedModel],
        shadow: Callable[[LoadedVersion], Shadow],
        settings: Settings,
    ) -> None:
        self._serve, self._shadow = serve, shadow
        #: By their model's name.
        self.shadows: dict[str, Shadow] = {}
        self._retire_seconds = settings.retire_seconds
        self._catch_up_seconds = min(max(settings.poll_seconds / 2, 0.25), 5)
        self._served: dict[LoadedVersion, ServedModel] = {}
        #: Each with the time at which it is unloaded.
        self.retired: dict[ServedModel, float] = {}
        self._unloaded_ids: deque[str] = deque(maxlen=1000)
        #: By name, in order; each model's versions oldest first.
        self.by_name: dict[str, dict[str, ServedModel]] = {}
        self._latest: dict[str, ServedModel] = {}
        self._makers: dict[tuple[str, str] | str, ServedModel] = {}

    def update(self, wanted: Collection[LoadedVersion]) -> int:
        """Serves exactly these from now on. Returns how many versions were unloaded."""
        before, now = self._served, time.monotonic()
        live = (each for each in wanted if not each.is_shadow)
        self._served = {each: before.get(each) or self._serve(each) for each in live}
        running = {shadow.engine: shadow for shadow in self.shadows.values()}
        self.shadows = {
            each.engine.manifest.name: running.get(each.engine) or self._shadow(each)
            for each in wanted
            if each.is_shadow
        }
        for each in before.keys() - self._served.keys():
            self.retired[before[each]] = now + self._retire_seconds
            logger.info("Retired %r for %g s.", before[each].label, self._retire_seconds)
        expired = [version for version, end in self.retired.items() if end <= now]
        for version in expired:
            del self.retired[version]
            self._unloaded_ids.append(version.model_id)
            logger.info("Unloaded %r.", version.label)
        if expired or before.keys() != self._served.keys():
            self._index()
        return len(expired) + len(set(running.values()).difference(self.shadows.values()))

    def named(self, name: str, version: str, field: str) -> ServedModel:
        """Finds a version. With no name, of the only model; with no version, the latest."""
        if not (latest := self._latest.get(name)):
            raise self._no_model(name, field)
        if not version:
            return latest
        if pinned := self.by_name[latest.name].get(version):
            return pinned
        served = [each for each in self.by_name[latest.name] if each]
        is_later = bool(served) and version_order(version) > version_order(latest.version)
        raise self._missing(
            NotFoundError,
            f"{latest.name!r} has no version {quoted(version)} here. "
            + (f"It has {quoted(served, limit=600)}." if served else "It has no versions."),
            may_arrive=is_later and version not in strays_among([*served, version]),
            reason="VERSION_NOT_FOUND",
            field="version",
            metadata={"model": latest.name, "version": version},
        )

    def maker_of(self, encoded: Encoded) -> ServedModel:
        """Finds the version that made a state, or else one with the same head."""
        label, model_id = encoded.model_name, encoded.model_id
        if maker := self._makers.get((label, model_id)) or self._makers.get(model_id):
            return maker
        gone = model_id in self._unloaded_ids
        raise self._missing(
            PreconditionError,
            f"The state was made by another model ({quoted(label)}, id {model_id}), which this "
            f"server {'no longer has' if gone else 'does not have'}. Call Predict again.",
            may_arrive=not gone
            and not self.by_name.keys().isdisjoint({label, label.split("/")[0]}),
            reason="STATE_FROM_ANOTHER_MODEL",
            field="state",
            metadata={"model": label, "model_id": model_id},
        )

    def _index(self) -> None:
        served = sorted(self._served.values(), key=lambda v: (v.name, version_order(v.version)))
        self.by_name = {}
        for each in served:
            self.by_name.setdefault(each.name, {})[each.version] = each
        self._latest = {each.name: each for each in served}
        if len(self._latest) == 1:
            self._latest[""] = served[-1]
        self._makers = {}
        for each in [*self.retired, *served]:
            self._makers[each.label, each.model_id] = self._makers[each.model_id] = each

    def _missing(
        self, kind: type[ConceptError], message: str, may_arrive: bool, **details: object
    ) -> ConceptError:
        # In a rollout, another replica can be a moment ahead of this one.
        if may_arrive:
            return RetryableError(message, kind.code, self._catch_up_seconds, **details)
        return kind(message, **details)  # type: ignore[arg-type]

    def _no_model(self, name: str, field: str) -> ConceptError:
        if not self.by_name:
            message = "This server has no model at the moment."
            return RetryableError(message, "UNAVAILABLE", self._catch_up_seconds, reason="NO_MODEL")
        listing = f"This server has {quoted(list(self.by_name), limit=600)}."
        if not name:
            return InvalidInputError(
                f"Say which model to use. {listing}", reason="MODEL_REQUIRED", field=field
            )
        return NotFoundError(
            f"There is no model {quoted(name)}. {suggestion(name, self.by_name, listing)}",
            reason="MODEL_NOT_FOUND",
            field=field,
            metadata={"model": name},
        )
