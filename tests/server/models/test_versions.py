import asyncio
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from conceptserve import Client, ConceptServeError
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_server import Settings
from conceptserve_server._models._folder import ModelFolder
from conceptserve_server._models._layout import version_order
from conceptserve_server._process import Endpoint
from conceptserve_server._telemetry import Metrics
from conceptserve_server._worker import listening
from tests.support.bundles import make_bundle, picture
from tests.support.servers import PATIENCE_S, server_process, wait_until


def served(folder):
    return sorted((each.engine.manifest.name, each.version) for each in folder.served)


def test_versions_are_ordered_as_people_number_them():
    versions = ["2", "10", "2026-01-09", "2026-01-10", "v1.9", "v1.10"]
    assert sorted(set(versions), key=version_order) == versions


def test_the_newest_working_versions_are_served_beside_flat_bundles(tmp_path):
    for path in ("flat", "cells/1", "cells/2", "cells/9", "cells/10", "cells/.11"):
        make_bundle(tmp_path / path)
    (tmp_path / "cells/10/head.onnx").write_bytes(b"cut")
    folder = ModelFolder(tmp_path, Settings(max_versions=2))
    assert (served(folder), folder.broken) == (
        [("cells", "2"), ("cells", "9"), ("flat", "")],
        ["cells"],
    )

    before = folder.served
    for path in ("flat", "cells/9"):  # As in the middle of copying over them.
        (tmp_path / path / "encoder.onnx").write_bytes(b"")
    folder.refresh()
    assert folder.served == before

    for path in ("flat", "cells/10"):
        make_bundle(tmp_path / path, seed=5)
    folder.refresh()
    assert served(folder) == [("cells", "10"), ("cells", "9"), ("flat", "")]
    assert len(set(before) & set(folder.served)) == 1


@pytest.mark.parametrize(
    ("versions", "strays"),
    [
        (["1", "2"], ["backup", "old", "2.bak", "2 - Copy", "2 - Kopie", "2 2", "x1", "3.bak"]),
        (["2", "2.1-small", "3-retrained", "20b"], ["previous"]),
        (["v1.9", "v1.10"], ["v1.10_before", "zzz"]),
        (["2026-03-01", "2026-03-01T10:30:00Z"], ["backup-2026-04-01"]),
        (["run-9", "run-10"], ["run-10 - Copy", "run-10.bak", "run-10 (2)", "run-10~", "tmp"]),
        (["2026-03-01-1234", "2026-04-01-77c1"], []),
        (["alpha", "bold", "template"], []),
        (["old"], []),
    ],
)
def test_a_stray_folder_is_passed_over_and_logged_once(
    image_bundle, tmp_path, caplog, versions, strays
):
    for name in (*versions, *strays):
        shutil.copytree(image_bundle, tmp_path / "cells" / name)
    folder = ModelFolder(tmp_path, Settings(max_versions=99))
    folder.refresh()
    assert [each.version for each in folder.served] == versions[::-1]
    passed_over = re.findall(r"Passed over .*cells.(.*), which", caplog.text)
    assert sorted(passed_over) == sorted(strays)


def test_a_backup_is_not_served_when_the_versions_beside_it_break_or_go(tmp_path):
    for name in ("1", "backup"):
        make_bundle(tmp_path / "cells" / name)
    folder = ModelFolder(tmp_path, Settings())
    (tmp_path / "cells/1/head.onnx").write_bytes(b"cut")
    with pytest.raises(ConceptError, match="damaged"):
        ModelFolder(tmp_path, Settings())

    shutil.rmtree(tmp_path / "cells/1")
    for expected in ([("cells", "1")], [], []):
        folder.refresh()
        assert served(folder) == expected


def test_rolling_back_the_first_numbered_version_serves_the_named_one_again(tmp_path):
    for name in ("pilot", "1"):
        make_bundle(tmp_path / "cells" / name)
    folder = ModelFolder(tmp_path, Settings())
    shutil.rmtree(tmp_path / "cells/1")
    folder.refresh()
    assert served(folder) == [("cells", "pilot")]


def test_a_backup_that_is_made_while_serving_gets_no_traffic(tmp_path):
    make_bundle(tmp_path / "cells/2")
    with server_process(tmp_path, poll_seconds=0.05) as server, Client(server.address) as client:
        shutil.copytree(tmp_path / "cells/2", tmp_path / "cells/2 - Copy")
        server.wait_for_log("Passed over .*2 - Copy")
        assert (client.predict(picture()).version, client.get_model().versions) == ("2", ("2",))
        with pytest.raises(ConceptServeError, match="has no version") as raised:
            client.predict(picture(), version="2 - Copy")
    assert raised.value.retry_delay is None


def test_a_model_with_no_working_version_stops_the_start(tmp_path):
    (make_bundle(tmp_path / "cells/1") / "manifest.json").unlink()
    with pytest.raises(ConceptError, match=r"no manifest\.json"):
        ModelFolder(tmp_path, Settings())


def test_pinning_a_rollout_a_rollback_and_readiness(tmp_path):
    models = tmp_path / "models"
    make_bundle(models / "cells/1")
    make_bundle(models / "cells/2")  # The same head, so only the state can tell them apart.
    with (
        server_process(models, poll_seconds=0.05) as server,
        Client(server.address, retries=999, timeout=PATIENCE_S) as client,
        ThreadPoolExecutor() as pool,
    ):
        pinned, latest = client.predict(picture(), version=1), client.predict(picture())
        assert [client.intervene(each, {}).version for each in (pinned, latest)] == ["1", "2"]
        assert client.get_model().versions == ("1", "2")
        with pytest.raises(ConceptServeError, match=r"It has \['1', '2'\]"):
            client.predict(picture(), version="0")

        # Another replica is ahead of this one.
        ahead = ConceptModel(make_bundle(tmp_path / "3", seed=3)).predict(picture())
        waiting = pool.submit(client.intervene, ahead.state, {})
        wait_until(
            lambda: server.metric("conceptserve_requests_total", status="FAILED_PRECONDITION")
        )
        (tmp_path / "3").rename(models / "cells/3")
        assert waiting.result().version == "3"

        (models / "cells/3").rename(tmp_path / "3")
        wait_until(lambda: server.metric("conceptserve_model_versions", state="retired"))
        assert client.predict(picture()).version == "2"
        assert client.intervene(ahead.state, {}).version == "3"

        shutil.rmtree(models / "cells")
        wait_until(lambda: not server.is_ready())
        make_bundle(models / "cells/4")
        wait_until(server.is_ready)


def test_the_state_of_an_unloaded_version_asks_for_a_new_prediction(tmp_path):
    make_bundle(tmp_path / "cells/1")
    settings = {"poll_seconds": 0.05, "max_versions": 1, "retire_seconds": 0.1}
    with server_process(tmp_path, **settings) as server, Client(server.address) as client:
        first = client.predict(picture())
        make_bundle(tmp_path / "cells/2", seed=2)
        server.wait_for_log("Unloaded 'cells/1'")
        with pytest.raises(
            ConceptServeError, match=r"no longer has\. Call Predict again"
        ) as raised:
            client.intervene(first, {})
    assert raised.value.retry_delay is None


def test_a_bug_while_looking_for_versions_is_logged_and_the_looking_goes_on(
    tmp_path, monkeypatch, caplog
):
    make_bundle(tmp_path / "cells/1")
    folder, settings = ModelFolder(tmp_path, Settings()), Settings(poll_seconds=0.01)
    refresh, bugs = folder.refresh, [KeyError("a bug")]

    def refresh_with_a_bug():
        if bugs:
            raise bugs.pop()
        refresh()

    async def serve():
        async with listening(folder, Endpoint("127.0.0.1", 0), settings, Metrics()):
            await asyncio.to_thread(wait_until, lambda: len(folder.served) == 2)

    monkeypatch.setattr(folder, "refresh", refresh_with_a_bug)
    make_bundle(tmp_path / "cells/2")
    asyncio.run(serve())
    assert "KeyError: 'a bug'" in caplog.text


@pytest.mark.parametrize("unreadable", ["cells/0", "cells/3", "cells/9/manifest.json", "other"])
def test_a_folder_that_cannot_be_read_does_not_block_a_rollback(tmp_path, unreadable):
    for name in ("1", "2"):
        make_bundle(tmp_path / "cells" / name)
    folder = ModelFolder(tmp_path, Settings())
    (loop := tmp_path / unreadable).parent.mkdir(exist_ok=True)
    loop.symlink_to(loop)  # Unlike a lack of permission, this also stops root.
    shutil.rmtree(tmp_path / "cells/2")
    folder.refresh()
    assert (served(folder), folder.broken) == ([("cells", "1")], [unreadable.split("/")[0]])
