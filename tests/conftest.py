"""Fixtures that several packages' tests share."""

import os
import tempfile
from typing import NamedTuple

import pytest
from hypothesis import settings

from conceptserve import Client
from conceptserve_cli import main
from tests.support.bundles import FEATURES, make_bundle
from tests.support.once import BUILDS
from tests.support.servers import server_process

pytest_plugins = ["tests.support.training_fixtures"]

# No test may depend on how busy the machine is, and CI's failures have to be repeatable.
settings.register_profile("conceptserve", deadline=None, derandomize=os.environ.get("CI") == "true")
settings.load_profile("conceptserve")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # Workers inherit the variable.
        builds = tempfile.TemporaryDirectory(prefix="conceptserve-tests-")
        os.environ[BUILDS] = builds.name
        config.add_cleanup(builds.cleanup)


@pytest.fixture(scope="session")
def image_bundle(tmp_path_factory):
    """A tiny model of images, named "cells". Copy it before changing it."""
    return make_bundle(tmp_path_factory.mktemp("bundles") / "cells")


@pytest.fixture(scope="session")
def table_bundle(tmp_path_factory):
    """A tiny model of table rows, named "patients"."""
    folder = tmp_path_factory.mktemp("bundles") / "patients"
    return make_bundle(folder, name="patients", seed=1, features=FEATURES)


@pytest.fixture(scope="session")
def server(image_bundle):
    """`conceptserve serve` on `image_bundle`."""
    with server_process(image_bundle) as running:
        yield running


@pytest.fixture(scope="session")
def folder_server(tmp_path_factory):
    """`conceptserve serve` on a folder: "cells", its twin "copy", "other" and "patients"."""
    folder = tmp_path_factory.mktemp("models")
    make_bundle(folder / "cells")
    make_bundle(folder / "copy")
    make_bundle(folder / "other", seed=2)
    make_bundle(folder / "patients", seed=1, features=FEATURES)
    make_bundle(folder / ".half-written")
    (folder / "notes.txt").write_text("Not a bundle.")
    with server_process(folder) as running:
        yield running


@pytest.fixture(scope="session")
def guarded_server(tmp_path_factory):
    """`conceptserve serve` on the demo's MixCEM, which has a guard, with a memory."""
    memory = tmp_path_factory.mktemp("memory") / "memory.db"
    limits = {"max_corrections": 40, "max_batch_items": 8, "max_pixels": 10_000}
    with server_process("--memory", memory, "--min-confidence", 0.9, **limits) as running:
        yield running


@pytest.fixture
def guarded_client(guarded_server):
    """Leaves the memory empty for the next test."""
    with Client(guarded_server.address) as connected:
        yield connected
        for entry in connected.list_memory():
            connected.forget(entry.id)


@pytest.fixture
def client(server):
    with Client(server.address) as connected:
        yield connected


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run_command(capsys):
    """Runs `conceptserve` in this process, which saves a second of imports a call."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Finished(ended.value.code, *capsys.readouterr())

    return run
