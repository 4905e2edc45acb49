"""A version in a folder VERSION.shadow sees live inputs, and answers no one."""

import asyncio
import json
import threading

import pytest

from conceptserve import Client, ConceptServeError
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision import Engine
from conceptserve_server import Settings
from conceptserve_server._models import LoadedVersion, ModelFolder, Shadow
from conceptserve_server._queues import Pools
from conceptserve_server._telemetry import Metrics
from tests.support.bundles import FEATURES, make_bundle, picture
from tests.support.servers import PATIENCE_S, server_process, wait_until

SEEN = "conceptserve_shadow_inputs_total"


def test_a_shadow_is_compared_with_the_live_version_and_then_promoted(tmp_path, run_command):
    live = ConceptModel(make_bundle(tmp_path / "models/cells/7"))
    shadow = ConceptModel(make_bundle(folder := tmp_path / "models/cells/8.shadow", seed=5))
    pictures = [picture(seed) for seed in range(30)]
    ours, theirs = ([model.predict(each).label for each in pictures] for model in (live, shadow))
    agreed = [mine == other for mine, other in zip(ours, theirs, strict=True)]
    assert 0 < sum(agreed[:24]) < 18
    settings = {"cases": tmp_path / "cases.db", "shadow_share": 1, "poll_seconds": 0.05}
    with (
        server_process(tmp_path / "models", **settings) as server,
        Client(server.address) as client,
    ):
        for count, image in enumerate(pictures):
            answer = client.predict(image)
            assert (answer.version, answer.label) == ("7", ours[count])
            wait_until(lambda count=count: server.metric(SEEN, version="8") > count)
            if count < 24:  # The experts side with the shadow.
                client.confirm(answer, theirs[count])
        client.predict(picture(90), corrections={"granularity": True})
        client.predict(picture(91), version="7")
        assert client.get_model().versions == ("7",)
        for version in ("8", "8.shadow"):
            with pytest.raises(ConceptServeError, match="has no version"):
                client.predict(picture(), version=version)

        folder.rename(folder.with_name("8"))
        wait_until(lambda: client.get_model().version == "8")
        assert client.predict(picture(92)).label == shadow.predict(picture(92)).label
        assert (server.metric(SEEN), server.metric(SEEN, outcome="agreed")) == (30, sum(agreed))

    command = "cases", "shadow", "--cases", tmp_path / "cases.db"
    report = json.loads(run_command(*command, "--json").out)
    expected = {"version": "8", "live_version": "7", "inputs": 30, "confirmed": 24, "accuracy": 1}
    expected |= {"agreement": sum(agreed) / 30, "live_accuracy": sum(agreed[:24]) / 24}
    assert report.items() >= expected.items()
    assert report["p_value"] == pytest.approx(2 * 0.5 ** agreed[:24].count(False))
    assert "The shadow is more accurate." in run_command(*command).out


def test_a_shadow_that_is_broken_or_alone_serves_nothing_and_stops_nothing(tmp_path):
    for name in ("cells/7", "cells/8.shadow", "cells/9.shadow", "cells/10.shadow", "new/1.shadow"):
        make_bundle(tmp_path / name)
    (tmp_path / "cells/10.shadow/head.onnx").write_text("Cut short.")
    folder = ModelFolder(tmp_path, Settings(max_versions=1))

    def served():
        return [(each.version, each.is_shadow) for each in folder.served]

    assert (served(), folder.broken) == ([("7", False), ("9", True)], ["cells"])
    (tmp_path / "cells/7/head.onnx").write_text("Cut short.")
    folder.refresh()
    assert served() == [("7", False), ("9", True)]


def test_a_shadow_that_fails_is_counted_and_the_caller_is_answered(tmp_path):
    make_bundle(tmp_path / "cells/7")
    make_bundle(tmp_path / "cells/8.shadow", features=FEATURES)
    with server_process(tmp_path, shadow_share=1) as server, Client(server.address) as client:
        assert client.predict(picture()).version == "7"
        server.wait_for_log("The shadow 'cells/8' failed .*WRONG_INPUT_KIND")
        assert server.metric(SEEN, outcome="failed") == 1


def test_a_shadow_takes_its_share_and_yields_to_callers(image_bundle):
    settings, metrics, go_on = Settings(shadow_share=0.25), Metrics(), threading.Event()
    pools, kept, load = Pools(settings), [], [0]
    shadow = Shadow(LoadedVersion(Engine(image_bundle), "8", True), pools, metrics, settings)
    assert 2200 < sum(shadow.is_drawn() for _ in range(10_000)) < 2800

    def skipped():
        labels = {"model": "cells", "version": "8", "outcome": "skipped"}
        return metrics.registry.get_sample_value(SEEN, labels)

    async def scenario():
        started = threading.Event()

        def prepare(engine, **limits):
            started.set()
            go_on.wait(PATIENCE_S)
            return engine.prepare(picture(), **limits)

        def offer():
            shadow.compare(prepare, "monocyte", lambda: load[0], kept.append)

        for _ in range(10):
            offer()
        assert skipped() == 6  # It holds only a few.
        started.wait(PATIENCE_S)
        load[0] = pools.encoder_lanes + 1
        go_on.set()
        await asyncio.to_thread(wait_until, lambda: skipped() == 9)  # Those that were waiting.
        offer()
        assert (skipped(), len(kept)) == (10, 1)

    asyncio.run(scenario())
    pools.close()
