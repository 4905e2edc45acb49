"""One model with its queues: the encoder's and the head's."""

from collections.abc import Callable, Sequence

from conceptserve_runtime._advice import Adviser
from conceptserve_runtime._common import DeviceFailedError
from conceptserve_runtime._decision import Engine, Outcome, Review
from conceptserve_server._batcher import Batcher, Company
from conceptserve_server._encoding import Encoding
from conceptserve_server._metrics import Metrics
from conceptserve_server._pools import Pools
from conceptserve_server._process import Settings

# Bounds how long one run of the head holds the event loop.
_MAX_HEAD_BATCH = 64
# A run of the head costs about as much for one row as for six more.
_HEAD_GATHERS = 16


class ServedModel:
    """The head has a queue of its own, so a correction never waits behind images."""

    def __init__(
        self,
        engine: Engine,
        pools: Pools,
        metrics: Metrics,
        settings: Settings,
        on_device_failure: Callable[[DeviceFailedError], object],
    ) -> None:
        self.engine = engine
        self.adviser = Adviser(engine)
        self.manifest = engine.manifest
        self.name = name = engine.manifest.name
        self.encode = Encoding(engine, pools, metrics, settings, on_device_failure).encode
        self._head = Batcher(
            engine.decide,
            metrics.batch_observer(name, "head"),
            max_size=_MAX_HEAD_BATCH,
            gather=_HEAD_GATHERS,
        )
        self.corrections = metrics.correction_counter(name, self.manifest.concepts)

    async def decide(self, review: Review, company: Company) -> Outcome:
        """Runs the head."""
        return await self._head.submit(review, company)

    def decide_now(self, reviews: Sequence[Review]) -> list[Outcome | Exception]:
        """Runs the head for reviews that came together. One that fails, fails alone."""
        return self._head.run_now(reviews)
