"""Follows docs/tutorial.md as a reader would. Only the server's port differs."""

import os
import re
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.environments import run
from tests.support.servers import server_process
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")
# Each is a language, the code, and the output that the page shows right below it.
STEPS = re.findall(r"```(sh|python)\n(.*?)```(?:\n\n```text\n(.*?)```)?", PAGE, re.DOTALL)


def follow(steps):
    """What each step prints, with the server left running once a step has started it."""
    address = None
    with ExitStack() as stack:
        for language, code, _ in steps:
            if code.startswith("conceptserve serve "):
                address = stack.enter_context(server_process(*shlex.split(code)[2:])).address
                yield ""
                continue
            # A step that leaves the address out would call whatever is on the default port.
            assert (address is not None) == ("localhost:50051" in code)
            program = [sys.executable] if language == "python" else ["bash", "-e"]
            yield run(*program, "-c", code.replace("localhost:50051", str(address)))


def label(output):
    return re.match(r"\S+: (\w+) \(", output)[1]


def percent(output, name):
    return float(re.search(rf"{name} +([\d.]+)%", output)[1])


@pytest.mark.slow
def test_the_tutorial_ends_in_a_corrected_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no-weights"))

    printed, shown = list(follow(STEPS)), [output for _, _, output in STEPS]

    # Figures vary with the CPU, so both the run and the page are held to what the text claims.
    for _, _, exported, evaluated, _, first, corrected, _ in (printed, shown):
        assert "WARNING" not in exported
        assert 90 < percent(evaluated, "Task accuracy") < percent(evaluated, "All corrected")
        assert (label(first), label(corrected)) == ("healthy", "dividing")
    assert (printed[0], printed[-1]) == (shown[0], shown[-1])
    table_on_the_page = re.search(r"```csv\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    assert {*table_on_the_page} <= {*Path("data/sample/labels.csv").read_text().splitlines()}


def test_the_readme_makes_the_tutorials_model():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert "".join(code for _, code, _ in STEPS[:5]) in readme
    assert set(re.findall(r"images/\d+\.png", readme)) == set(re.findall(r"images/\d+\.png", PAGE))
