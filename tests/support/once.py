"""Builds what is costly once for a whole test run, however many processes share the tests."""

import fcntl
import os
import shutil
from pathlib import Path

#: Names the folder of the builds. `pytest_configure` sets it.
BUILDS = "TEST_BUILDS_FOLDER"


def built_once(name, build):
    """Returns a folder that `build(folder)` has filled. Copy it before changing it."""
    folder = Path(os.environ[BUILDS], name)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := folder.with_suffix(".done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            done.touch()
    return folder
