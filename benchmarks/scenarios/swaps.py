"""Twenty versions arrive under load, every fourth broken: no call fails, and no answer is mixed."""

import shutil

import numpy as np
import pytest

from benchmarks.scenarios.load import memory_mb, under_load
from conceptserve import Client
from conceptserve_runtime import ConceptModel
from tests.support.bundles import make_bundle, picture
from tests.support.servers import PATIENCE_S, server_process, wait_until

SWAPS = 20
CORRECTION = {"granularity": True}
# Gives each version a real model's weight, so that one which is never freed shows.
SIDE = 256


def run(folder, seconds):
    image, expected, served = picture(), {}, folder / "models/cells"
    for number in range(SWAPS + 1):
        bundle = make_bundle(folder / str(number), seed=number, side=SIDE)
        model = ConceptModel(bundle, device="cpu", threads=1)
        expected[str(number)] = [
            model.predict(image, corrections=given).probabilities for given in ({}, CORRECTION)
        ]
    served.mkdir(parents=True)
    (folder / "0").rename(served / "0")
    # Three versions after its last Predict, a version can go at once.
    settings = {"poll_seconds": 0.05, "retire_seconds": 0, "max_versions": 4, "device": "cpu"}
    with (
        server_process(served.parent, **settings) as server,
        Client(server.address, retries=0, timeout=PATIENCE_S) as client,
    ):
        seen, memory = set(), []

        def review(_):
            first = client.predict(image)
            second = client.intervene(first, CORRECTION)
            assert second.version == first.version
            for answer, right in zip((first, second), expected[first.version], strict=True):
                assert answer.probabilities == pytest.approx(right, abs=1e-3)
            seen.add(first.version)

        with under_load(review, callers=2) as load:
            load.go_on(seconds / 3)
            calm = len(load.durations)
            for number in range(1, SWAPS + 1):
                name = str(number)
                if number % 4 == 2:
                    _break(folder / name, number)
                    shutil.move(folder / name, served / name)
                    server.wait_for_log(f"not served: .*/{name}[/ ]")
                else:
                    # File by file, so that the server can meet half a copy.
                    shutil.copytree(folder / name, served / name)
                    wait_until(lambda name=name: name in seen or load.failures)
                load.go_on(seconds * 2 / 3 / SWAPS, rounds=4)
                memory.append(memory_mb(server))
        wait_until(lambda: server.metric("conceptserve_model_versions", state="broken") == 5)
    assert seen == {str(number) for number in range(SWAPS + 1) if number % 4 != 2}
    # The last eight swaps load six versions, of 8 MB each.
    growth = min(memory[-4:]) - min(memory[-12:-8])
    assert growth < 32, memory
    usual, swapping = (np.percentile(d, 99) for d in (load.durations[:calm], load.durations[calm:]))
    return {
        "reviews": len(load.durations),
        "usual_p99_ms": round(1000 * usual, 1),
        "p99_ratio": round(swapping / usual, 2),
        "late_growth_mb": growth,
    }


def _break(bundle, number):
    if number % 8 == 2:
        (bundle / "encoder.onnx").write_bytes((bundle / "encoder.onnx").read_bytes()[:1000])
    else:
        (bundle / "manifest.json").unlink()
