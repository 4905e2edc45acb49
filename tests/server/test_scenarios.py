"""The short form of `python -m benchmarks.scenarios`. Each scenario holds its own assertions."""

import importlib
import sys

import pytest

from benchmarks.scenarios import SECONDS

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="the scenarios need /proc and --workers")
@pytest.mark.parametrize("name", SECONDS)
def test_scenario(name, tmp_path):
    assert importlib.import_module(f"benchmarks.scenarios.{name}").run(tmp_path, seconds=0.6)
