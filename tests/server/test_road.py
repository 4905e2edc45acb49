"""A request's road through the source stays short enough to read. See docs/architecture.md."""

import asyncio
import gc
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image

from conceptserve_cli._demo import DEMO_BUNDLE
from conceptserve_runtime._decision import Engine
from tests.support.pictures import saved
from tests.support.servers import server_in_loop

SERVING = {"conceptserve_runtime", "conceptserve_server"}
# These run on timers of their own, whether or not a call comes.
ON_TIMERS = ("_upload_watcher.py", "_reloader.py", "_heap.py")


async def files_entered(image):
    """The files in which a function ran, on any thread, for a Predict and for an Intervene."""
    entered = set()

    def note(frame, event, argument):
        if event == "call" and not frame.f_code.co_filename.endswith(ON_TIMERS):
            entered.add(frame.f_code.co_filename)

    def taken():
        files = {name for name in entered.copy() if SERVING.intersection(Path(name).parts)}
        entered.clear()
        return files

    gc.collect()  # Or what other tests left behind is finalised during a call.
    threading.setprofile(note)
    sys.setprofile(note)
    try:
        async with server_in_loop(Engine(DEMO_BUNDLE, "cpu", 1), poll_seconds=3600) as (client, _):
            await client.intervene(await client.predict(image), {"first": "9"})  # Imports.
            taken()
            first, predict = await client.predict(image), taken()
            await client.intervene(first, {"first": "9"})
            return {"Predict": predict, "Intervene": taken()}
    finally:
        threading.setprofile(None)
        sys.setprofile(None)


@pytest.mark.parametrize(("rpc", "most"), [("Predict", 18), ("Intervene", 12)])
@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_call_passes_through_few_files(rpc, most, kind):
    image = saved(Image.new("RGB", (60, 40), "red"), kind)
    files = asyncio.run(files_entered(image))[rpc]
    assert "_engine.py" in {Path(name).name for name in files}
    assert len(files) <= most, sorted(files)
