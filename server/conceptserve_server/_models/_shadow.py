"""A version in shadow: it sees some of the live version's inputs, and answers no one."""

import asyncio
import logging
import random
from collections.abc import Callable
from functools import partial

from conceptserve_runtime._common import ConceptError
from conceptserve_runtime._decision import Outcome
from conceptserve_runtime._inputs import NeedsMemoryError, Prepared
from conceptserve_server._process import Settings
from conceptserve_server._queues import Pools
from conceptserve_server._telemetry import Metrics
from ._folder import LoadedVersion

logger = logging.getLogger(__name__)

# Bounds the inputs that it holds, which no admission queue counts any longer.
_MOST_WAITING = 4
# A picture that decodes to more is passed over, since no memory is reserved for it.
_LARGEST_BYTES = 64 << 20


class Shadow:
    """Runs on one thread of low priority, and passes over inputs while callers wait."""

    def __init__(
        self, loaded: LoadedVersion, pools: Pools, metrics: Metrics, settings: Settings
    ) -> None:
        self.engine, self.version = loaded.engine, loaded.version
        self._pools, self._settings = pools, settings
        self._count = partial(metrics.count_shadow, self.engine.manifest.name, self.version)
        self._waiting, self._has_failed = 0, False

    def is_drawn(self) -> bool:
        """Whether the next input belongs to its share."""
        return random.random() < self._settings.shadow_share

    def compare(
        self,
        prepare: Callable[..., Prepared],
        live_decision: str,
        live_inputs: Callable[[], int],
        keep: Callable[[Outcome], object],
    ) -> None:
        """Answers later, unless the worker is busy, and counts whether the decisions agree.

        `prepare` takes the engine and its limits. `live_inputs` counts the inputs in the worker.
        """

        def is_busy() -> bool:
            return live_inputs() > self._pools.encoder_lanes

        def answer() -> Outcome | None:
            if is_busy():
                return None
            limits = {"max_pixels": self._settings.max_pixels, "max_bytes": _LARGEST_BYTES}
            (encoded,) = self.engine.encode([prepare(self.engine, **limits)])
            return self.engine.decide([self.engine.review(encoded)])[0]

        def finish(running: asyncio.Future[Outcome | None]) -> None:
            self._waiting -= 1
            if running.cancelled():
                return
            if (error := running.exception()) and not isinstance(error, NeedsMemoryError):
                self._fail(error)
            elif error or not (outcome := running.result()):
                self._count("skipped")
            else:
                agrees = self.engine.task.agree(self.engine.task.decision(outcome), live_decision)
                self._count("agreed" if agrees else "disagreed")
                keep(outcome)

        if self._waiting >= _MOST_WAITING or is_busy():
            self._count("skipped")
            return
        self._waiting += 1
        running = asyncio.get_running_loop().run_in_executor(self._pools.shadows, answer)
        running.add_done_callback(finish)

    def _fail(self, error: BaseException) -> None:
        self._count("failed")
        if not self._has_failed:
            # A message could quote the input.
            cause = error.reason if isinstance(error, ConceptError) else type(error).__name__
            name = f"{self.engine.manifest.name}/{self.version}"
            logger.error("The shadow %r failed on an input that was answered: %s.", name, cause)
        self._has_failed = True
