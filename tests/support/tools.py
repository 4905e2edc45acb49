"""Programs that some tests need and a developer may not have."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def require_tool(name):
    """The program's path. Without it the test skips, except in CI, where a skip would hide it."""
    if path := shutil.which(name, path=ROOT / ".tools/bin") or shutil.which(name):
        return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{name} is not installed; `make tools` installs it with micromamba")
