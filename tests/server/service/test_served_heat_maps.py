"""Heat maps reach a caller as the engine made them."""

import asyncio

import numpy as np
import pytest

from conceptserve import ConceptServeError
from conceptserve_runtime._decision import Engine
from tests.support.bundles import picture
from tests.support.servers import server_in_loop
from tests.support.training import TINY_BACKBONE


@pytest.mark.slow
def test_predict_gives_the_maps_on_request(image_data, tmp_path):
    from conceptserve_export import export
    from conceptserve_train import TrainConfig, train

    config = TrainConfig(**TINY_BACKBONE | {"image_size": 96}, epochs=1)
    run = train(image_data, tmp_path / "run", config)
    engine = Engine(export(run, tmp_path / "bundle").path)
    image = min(image_data.rglob("*.png")).read_bytes()

    async def scenario():
        async with server_in_loop(engine) as (client, _):
            assert "heat_maps" in (await client.get_model()).capabilities
            assert (await client.predict(image)).heat_maps is None
            (in_batch,) = await client.predict_batch([image], heat_maps=True)
            return (await client.predict(image, heat_maps=True)).heat_maps, in_batch.heat_maps

    (maps, in_batch), expected = asyncio.run(scenario()), engine.heat_maps(engine.prepare(image))
    assert maps == in_batch
    assert expected.concepts.std(axis=(1, 2)).any()
    assert (*maps.concepts, *maps.classes) == engine.manifest.concepts + engine.manifest.classes
    np.testing.assert_allclose(list(maps.concepts.values()), expected.concepts)
    np.testing.assert_allclose(list(maps.classes.values()), expected.classes)


def test_a_model_with_none_says_so(client):
    with pytest.raises(ConceptServeError, match="has no heat maps"):
        client.predict(picture(), heat_maps=True)
