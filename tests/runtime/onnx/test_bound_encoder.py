"""The GPU path's logic, on ONNX Runtime's CPU provider."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest

from conceptserve_runtime import ConceptError
from conceptserve_runtime._onnx._bound_encoder import BoundEncoder, batch_sizes
from conceptserve_runtime._onnx._sessions import cpu_session
from tests.support.bundles import SIDE


@pytest.fixture
def session(image_bundle):
    return cpu_session((image_bundle / "encoder.onnx").read_bytes(), 1)


def images(count):
    return np.random.default_rng(count).integers(0, 256, (count, SIDE, SIDE, 3), dtype=np.uint8)


def test_padding_is_less_than_half_of_any_batch():
    for largest in range(1, 70):
        sizes = batch_sizes(largest)
        assert sizes == sorted(set(sizes))
        assert sizes[-1] == largest
        assert all(min(s for s in sizes if s >= n) < 2 * n for n in range(1, largest + 1))


def test_batches_of_any_size_from_several_threads_get_their_own_answers(session):
    batches = [images(count) for count in (*range(1, 15), *range(14, 0, -1))]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(BoundEncoder(session, 6, "cpu"), batches))
    for batch, outputs in zip(batches, results, strict=True):
        probs, context = session.run(None, {"image": batch})
        np.testing.assert_allclose(outputs["concept_probs"], probs, atol=1e-5)
        np.testing.assert_allclose(outputs["context"], context, atol=1e-4)


def test_no_request_meets_a_shape_that_was_not_warmed_up(session):
    sizes, pinned, run = [], [], session.run_with_iobinding

    def watched(binding, options):
        run(binding, options)
        sizes.append(binding.get_outputs()[0].shape()[0])

    session.run_with_iobinding = watched
    encoder = BoundEncoder(session, 6, "cpu", pin=pinned.append)
    assert sizes == [6, 4, 2, 1]
    assert [len(buffer) for buffer in pinned] == [6, 6, 6]
    for count in (3, 5, 1, 8):
        encoder(images(count))
    assert sizes[4:] == [4, 6, 1, 6, 2]


def test_an_input_of_another_shape_is_not_broadcast(session):
    with pytest.raises(ValueError, match="cannot take"):
        BoundEncoder(session, 2, "cpu")(images(1)[:, :1])


def test_a_provider_that_fails_mid_run_is_reported_and_not_replaced(session):
    encoder = BoundEncoder(session, 2, "cpu")
    failing = patch.object(session, "run_with_iobinding", side_effect=RuntimeError("CUDA 700"))
    with failing, pytest.raises(ConceptError, match="CUDA 700") as raised:
        encoder(images(1))
    assert (raised.value.code, raised.value.reason) == ("UNAVAILABLE", "DEVICE_UNAVAILABLE")
    assert len(encoder(images(1))["context"]) == 1


def test_captured_sizes_each_have_a_graph_and_one_thread_runs_them_all(session):
    runs, run = [], session.run_with_iobinding

    def watched(binding, options):
        runs.append((options.get_run_config_entry("gpu_graph_id"), threading.get_ident()))
        run(binding, options)

    session.run_with_iobinding = watched
    with ThreadPoolExecutor(1) as thread:
        encoder = BoundEncoder(session, 4, "cpu", captured=True, thread=thread)
        assert [graph for graph, _ in runs] == [*"444222111"]
        for batch in map(images, (3, 1, 4, 7)):
            expected = session.run(["context"], {"image": batch})[0]
            np.testing.assert_allclose(encoder(batch)["context"], expected, atol=1e-4)
        assert {ident for _, ident in runs} == {thread.submit(threading.get_ident).result()}


def test_nothing_waits_for_the_whole_device(session):
    waits = dict.fromkeys(["synchronize_inputs", "synchronize_outputs"], None)
    with patch.multiple(type(session.io_binding()), **waits):
        assert len(BoundEncoder(session, 2, "cpu")(images(2))["context"]) == 2
