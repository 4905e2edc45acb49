"""One model with its queues: decode, encoder, head."""

import asyncio
import time
from collections.abc import Mapping, Sequence

import numpy as np

from conceptserve_runtime._adviser import Adviser
from conceptserve_runtime._answer import Outcome
from conceptserve_runtime._engine import Engine, Prepared, Review
from conceptserve_runtime._features import FeatureValue
from conceptserve_runtime._state import Encoded
from conceptserve_server._batcher import Batcher
from conceptserve_server._metrics import Metrics
from conceptserve_server._pools import Pools
from conceptserve_server._settings import Settings

_DEFAULT_ENCODER_BATCH = {"cpu": 8, "cuda": 32}
# Bounds how long one run of the head holds the event loop.
_MAX_HEAD_BATCH = 64
# A run of the head costs about as much for one row as for six more.
_HEAD_GATHERS = 16


class ServedModel:
    """The head has a queue of its own, so a correction never waits behind images."""

    def __init__(self, engine: Engine, pools: Pools, metrics: Metrics, settings: Settings) -> None:
        self.engine = engine
        self.adviser = Adviser(engine)
        self.manifest = engine.manifest
        self.name = name = engine.manifest.name
        device = engine.graphs.device
        self._max_pixels = settings.max_pixels
        self._decoders = pools.decoders
        self._observe_decode_wait = metrics.wait_observer(name, "decode")
        self._encoder = Batcher(
            engine.encode,
            metrics.batch_observer(name, "encoder"),
            max_size=settings.max_batch_size or _DEFAULT_ENCODER_BATCH[device],
            executor=pools.encoders,
            lanes=pools.encoder_lanes if device == "cpu" else 1,
        )
        self._head = Batcher(
            engine.decide,
            metrics.batch_observer(name, "head"),
            max_size=_MAX_HEAD_BATCH,
            gather=_HEAD_GATHERS,
        )
        self.corrections = metrics.correction_counter(name, self.manifest.concepts)

    async def encode(
        self,
        image: bytes | np.ndarray | None,
        features: Mapping[str, FeatureValue] | None,
        frame: int | None,
    ) -> Encoded:
        """Decodes one input, then runs the encoder on it and on whatever else is waiting."""
        prepared = await asyncio.get_running_loop().run_in_executor(
            self._decoders, self._prepare, image, features, frame, time.perf_counter()
        )
        return await self._encoder.submit(prepared)

    async def decide(self, review: Review, *, has_company: bool = False) -> Outcome:
        """Runs the head. Only an item of a stream or a batch waits for others to join it."""
        return await self._head.submit(review, may_wait=has_company)

    def decide_now(self, reviews: Sequence[Review]) -> list[Outcome | Exception]:
        """Runs the head for reviews that came together. One that fails, fails alone."""
        return self._head.run_now(reviews)

    def _prepare(
        self,
        image: bytes | np.ndarray | None,
        features: Mapping[str, FeatureValue] | None,
        frame: int | None,
        queued: float,
    ) -> Prepared:
        self._observe_decode_wait(time.perf_counter() - queued)
        return self.engine.prepare(image, features, frame=frame, max_pixels=self._max_pixels)
