import asyncio
import pickle

import numpy as np
import pytest

from conceptserve import AsyncClient, Client, ConceptServeError
from conceptserve_runtime import Schema
from tests.support.bundles import make_bundle, picture
from tests.support.servers import dead_address, server_process


def test_an_image_is_a_path_or_bytes(client, tmp_path):
    (path := tmp_path / "cell.png").write_bytes(picture())
    answers = [client.predict(each).concepts for each in (path, str(path), bytearray(picture()))]
    assert answers == [client.predict(picture()).concepts] * 3


def test_numpy_scalars_are_values(client):
    first = client.predict(picture())
    plain = {"granularity": True, "colour::red": 0.5, "colour::blue": 0, "cell_size": "big"}
    scalars = [np.True_, np.float32(0.5), np.int64(0), np.str_("big")]
    from_numpy = dict(zip(plain, scalars, strict=True))
    assert client.intervene(first, from_numpy) == client.intervene(first, plain)


@pytest.mark.parametrize("value", [None, [1], np.zeros(2), 10**400], ids=lambda v: type(v).__name__)
def test_other_values_are_refused_by_name(client, value):
    with pytest.raises(ConceptServeError, match="'granularity' cannot be") as raised:
        client.intervene(b"state", {"granularity": value})
    assert raised.value.reason == "INVALID_CORRECTION_VALUE"


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        ("no/such/cell.png", "FILE_NOT_FOUND"),
        (".", "FILE_UNREADABLE"),
        (None, "WRONG_INPUT_KIND"),
        ([[0, 0]], "WRONG_INPUT_KIND"),
        (np.zeros((3, 8, 8), np.uint8), "PIXELS_INVALID"),
        (np.zeros((8, 8), np.int64), "PIXELS_INVALID"),
        (np.zeros(8, np.uint8), "PIXELS_INVALID"),
    ],
)
def test_what_is_not_an_image_is_refused(client, image, reason):
    with pytest.raises(ConceptServeError) as raised:
        client.predict(image)
    assert raised.value.reason == reason


def test_an_array_is_an_image_in_any_memory_or_byte_order(client):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    assert client.predict(np.asfortranarray(pixels)).concepts == client.predict(picture()).concepts
    deep = pixels[..., 0].astype(np.uint16) * 200
    assert client.predict(deep.astype(">u2")).concepts == client.predict(deep).concepts


def test_the_size_limit_is_named(client):
    with pytest.raises(ConceptServeError) as largest:
        client.predict(bytes(64 << 20))
    for excess in (1, 1 << 20):  # Refused by the server's own check, and by gRPC's.
        with pytest.raises(ConceptServeError, match="`max_request_bytes`") as raised:
            client.predict(bytes((64 << 20) + excess))
        assert raised.value.reason == "REQUEST_TOO_LARGE"
    assert largest.value.code.name == "INVALID_ARGUMENT"  # It reached the decoder.


def test_repr_hides_the_state(client):
    assert "state" not in repr(client.predict(picture()))


def test_an_error_survives_pickling(client):
    with pytest.raises(ConceptServeError) as raised:
        client.get_model("absent")
    assert vars(pickle.loads(pickle.dumps(raised.value))) == vars(raised.value)


def test_loopback_calls_ignore_a_proxy(server, monkeypatch):
    with dead_address() as proxy:
        monkeypatch.setenv("grpc_proxy", f"http://{proxy}")
        for variable in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(variable, raising=False)
        with Client(f"localhost:{server.port}") as client:
            assert client.get_model().name == "cells"


@pytest.mark.slow
def test_a_replaced_model_is_never_read_with_the_old_names(image_bundle, tmp_path):
    schema = Schema.from_names(["x", "y", "z"], list("abcdef"))
    with server_process(image_bundle) as old:
        client = Client(old.address)
        client.predict(picture())
    with server_process(make_bundle(tmp_path / "new", schema=schema), "--port", old.port), client:
        for _ in ("named", "packed"):
            assert tuple(client.predict(picture()).concepts) == schema.concepts


def test_the_async_client_gives_the_same_answers(server, client, tmp_path):
    (path := tmp_path / "cell.png").write_bytes(picture())

    async def scenario():
        async with AsyncClient(server.address) as other:
            first = await other.predict(path)
            assert first.concepts == client.predict(path).concepts
            corrections = {"cell_size": "big"}
            assert await other.intervene(first, corrections) == client.intervene(first, corrections)
            assert await other.list_models() == [await other.get_model()] == client.list_models()
            with pytest.raises(ConceptServeError) as raised:
                await other.intervene(first, {"nucleus": True})
            assert raised.value.reason == "UNKNOWN_CONCEPT"

    asyncio.run(scenario())
