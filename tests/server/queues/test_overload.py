import asyncio

import grpc
import pytest

from conceptserve import AsyncClient, ConceptServeError
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._queues._admission import AdmissionQueue
from tests.server.queues.test_batching import ONE_LANE, HeldEngine
from tests.support.bundles import picture
from tests.support.servers import PATIENCE_S, server_in_loop, wait_until


@pytest.mark.parametrize(
    "limit", [{"max_queued_requests": 3}, {"max_queued_bytes": int(3.5 * len(picture(side=64)))}]
)
def test_a_full_queue_refuses_inputs_but_not_corrections_and_our_client_waits(image_bundle, limit):
    engine, image = HeldEngine(image_bundle), picture(side=64)
    refused = {"rpc": "Predict", "model": "", "status": "RESOURCE_EXHAUSTED"}

    async def scenario():
        async with server_in_loop(engine, **ONE_LANE, **limit) as (client, registry):
            first = await client.predict(image)
            running = await engine.queue_up([client.predict(image) for _ in range(3)])
            async with client.stream() as stream:
                calls = client.predict(image), client.predict_batch([image]), stream.predict(image)
                for error in await asyncio.gather(*calls, return_exceptions=True):
                    assert (error.code, error.reason) == (
                        grpc.StatusCode.RESOURCE_EXHAUSTED,
                        "OVERLOADED",
                    )
                    assert error.retry_delay > 0
                assert (await stream.intervene(first, {})).label == first.label
            assert (await client.intervene(first, {})).label == first.label

            async with AsyncClient(client._address, timeout=PATIENCE_S, retries=99) as patient:
                waiting = asyncio.create_task(patient.predict(image))
                await asyncio.to_thread(
                    wait_until,
                    lambda: registry.get_sample_value("conceptserve_requests_total", refused) > 1,
                )
                engine.gate.set()
                assert (await waiting).label == first.label
            assert not any(isinstance(each, ConceptServeError) for each in await running)

    try:
        asyncio.run(scenario())
    finally:
        engine.gate.set()


def test_expired_requests_are_not_decoded_and_give_their_room_back(image_bundle, monkeypatch):
    monkeypatch.setattr(
        "conceptserve_server._queues._pools.usable_cpus", lambda: 1
    )  # Two decoders.
    engine, decoded = HeldEngine(image_bundle), []
    prepare, side = engine.prepare, 900  # Too large for the encoder's thread to decode.

    def held(*arguments, **options):
        decoded.append(1)
        engine.gate.wait(PATIENCE_S)
        return prepare(*arguments, **options)

    engine.prepare, image = held, picture(side=side)
    labels = {"rpc": "Predict", "model": "cells", "status": "CANCELLED"}

    async def scenario():
        async with server_in_loop(engine, max_queued_requests=6) as (client, registry):
            engine.gate.clear()
            calls = [asyncio.create_task(client.predict(image)) for _ in range(7)]
            # One is refused once the other six have been let in.
            await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.to_thread(wait_until, lambda: len(decoded) == 2)
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)

            def cancelled():
                counts = (labels | {"model": model} for model in ("cells", ""))
                name = "conceptserve_requests_total"
                return sum(registry.get_sample_value(name, each) or 0 for each in counts)

            await asyncio.to_thread(wait_until, lambda: cancelled() == 6)
            engine.gate.set()
            # The two that were being decoded keep their room until that ends.
            async with AsyncClient(client._address, timeout=PATIENCE_S, retries=99) as patient:
                await asyncio.gather(*(patient.predict(image) for _ in range(6)))

    asyncio.run(scenario())
    assert len(decoded) == 2 + 6


def test_a_batch_larger_than_the_queue_fits_when_it_is_alone():
    gate, batch, other = AdmissionQueue(4, 100), Call("", None), Call("", None)
    gate.admit(batch, 1, 0)
    gate.admit(batch, 9, 500)
    with pytest.raises(RetryableError):
        gate.admit(other, 1, 0)
    gate.release(batch)
    gate.admit(other, 1, 0)
