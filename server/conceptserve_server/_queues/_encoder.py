"""From a request's input to the encoder's outputs: decoding, and the encoder's queue."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from conceptserve_runtime._common import DeviceFailedError, InvalidInputError
from conceptserve_runtime._decision import Encoded, Engine
from conceptserve_runtime._inputs import (
    DecoderKilledError,
    FeatureValue,
    InputKind,
    NeedsMemoryError,
    Prepared,
    RawPixels,
    Recording,
)
from conceptserve_server._call import Call, RetryableError, without_frames
from conceptserve_server._process import Settings
from conceptserve_server._telemetry import Metrics
from ._batcher import Arrival, Batcher
from ._pools import Pools

_DEFAULT_BATCH = {"cpu": 8, "cuda": 32}
# Up to this size, decoding a picture takes about as long as encoding one, or less.
_SMALL_BYTES = 16_000_000
# A picture that decodes to more than this has to reserve its memory.
_LARGE_BYTES = 64 << 20


class SentInput(NamedTuple):
    """An input as it was sent. Its fields are named as the kinds of input are."""

    image: bytes | RawPixels | None = None
    features: Sequence[tuple[str, FeatureValue]] | None = None
    frame: int | None = None
    text: str | None = None
    signal: Recording | None = None
    graph: bytes | None = None

    def keywords(self) -> dict[str, Any]:
        """Returns the parts that are there, as `Engine.prepare` takes them."""
        given: dict[str, Any]
        given = {n: part for n, part in zip(self._fields, self, strict=True) if part is not None}
        if isinstance(self.image, RawPixels):
            given["image"] = self.image.array()
        return given


class EncoderQueue:
    """Decodes one model's inputs, and runs its encoder on batches of them.

    Where each core runs the encoder, that thread decodes small inputs too. Other threads would have
    no core of their own, and would only compete with corrections.
    """

    def __init__(
        self,
        engine: Engine,
        pools: Pools,
        metrics: Metrics,
        settings: Settings,
        on_device_failure: Callable[[DeviceFailedError], object],
    ) -> None:
        name, device = engine.manifest.name, engine.graphs.device
        self._engine = engine
        self._on_device_failure = on_device_failure
        self._max_pixels = settings.max_pixels
        self._pools = pools
        self._large_bytes = min(_LARGE_BYTES, settings.max_decoded_bytes)
        self._lanes_decode = device == "cpu" and settings.encoder_threads == 1
        self._observe_decode_wait = metrics.wait_observer(name, "decode")
        self._queue = Batcher(
            self._run,
            metrics.batch_observer(name, "encoder"),
            max_size=settings.max_batch_size or _DEFAULT_BATCH[device],
            executor=pools.encoders,
            lanes=pools.encoder_lanes if device == "cpu" else 1,
            awaits_returns=device == "cpu",
        )

    async def encode(self, sent: SentInput, call: Call) -> Encoded:
        """Decodes one input, then runs the encoder on it and on whatever else is waiting."""
        given, kind = sent.keywords(), self._engine.input
        prepare = partial(self._engine.prepare, max_pixels=self._max_pixels, **given)
        if self._lanes_decode and (kind.name not in given or kind.is_quick(given[kind.name])):
            self._observe_decode_wait(0)
            # A small file can hold many pixels, which only its header tells.
            with suppress(NeedsMemoryError):
                small = partial(prepare, max_bytes=_SMALL_BYTES)
                return await self._queue.submit(small, Arrival.SOON, call)
        prepared = await self._decode(prepare, call)
        return await self._queue.submit(lambda: prepared, Arrival.SOON, call)

    async def decode(self, sent: SentInput, call: Call) -> Prepared:
        """Makes the encoder's array of an input, and runs no encoder."""
        prepare = partial(self._engine.prepare, max_pixels=self._max_pixels, **sent.keywords())
        return await self._decode(prepare, call)

    async def decode_alone(self, sent: SentInput, call: Call) -> tuple[InputKind, Prepared]:
        """As `decode`, for a file alone: without any row, and for a captioner as its picture."""
        engine, given = self._engine, sent.keywords()
        kind = engine.captioner.input if engine.captioner else engine.input.parts[0]
        if kind is engine.input or kind.name not in given:
            return kind, await self.decode(sent, call)
        prepare = partial(kind.prepare, given[kind.name], sent.frame, self._max_pixels)
        return kind, await self._decode(prepare, call)

    async def captioned(self, sent: SentInput, call: Call) -> SentInput:
        """Puts the sentence of the model's captioner, if it has one, in place of a picture."""
        if not (captioner := self._engine.captioner) or sent.image is None:
            return sent
        _, picture = await self.decode_alone(sent, call)
        # It takes seconds, so it runs beside the other slow work and holds up no encoder.
        sentence = await self._pools.searchers.run(call, captioner, picture.array)
        return SentInput(features=sent.features, text=sentence)

    async def _decode(self, prepare: Callable[..., Prepared], call: Call) -> Prepared:
        """Decodes on a thread. A large picture is tried again once there is memory for it."""
        pools, size, queued = self._pools, self._large_bytes, time.perf_counter()

        def as_usual() -> Prepared:
            self._observe_decode_wait(time.perf_counter() - queued)
            return prepare(max_bytes=size)

        def within_budget() -> Prepared:
            with pools.decoded_bytes.reserved(size):
                return prepare(max_bytes=size)

        decoding = pools.decoders.run(call, as_usual)
        while True:
            try:
                return await decoding
            except NeedsMemoryError as error:
                size = error.size
            except DecoderKilledError as error:
                raise RetryableError(error.message, error.code, 1, reason=error.reason) from None
            decoding = pools.large_decoders.run(call, within_budget)

    def _run(self, batch: Sequence[Callable[[], Prepared]]) -> list[Encoded | Exception]:
        """Encodes a batch. An input that cannot be decoded leaves it, and the rest run together."""
        inputs = list(map(_result_or_refusal, batch))
        sound = [each for each in inputs if isinstance(each, Prepared)]
        try:
            encoded = iter(self._engine.encode(sound) if sound else ())
        except DeviceFailedError as error:
            self._on_device_failure(error)
            raise
        return [next(encoded) if isinstance(each, Prepared) else each for each in inputs]


def _result_or_refusal(prepare: Callable[[], Prepared]) -> Prepared | Exception:
    try:
        return prepare()
    except InvalidInputError as error:
        return without_frames(error)
