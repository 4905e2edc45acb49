import subprocess
import sys
from importlib.metadata import version

import pytest

from conceptserve_cli._app import VERBS
from conceptserve_cli._common._failures import exit_on_failure


def test_version(run_command):
    assert run_command("--version") == (0, f"conceptserve {version('conceptserve')}\n", "")


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help(run_command, verb):
    finished = run_command(verb, "--help")
    assert finished.code == 0
    assert finished.out.startswith(f"Usage: conceptserve {verb}")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "conceptserve_cli", "--help"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in imported
    assert not imported & {"grpc", "numpy", "onnxruntime", "sklearn", "torch"}


@pytest.mark.parametrize(
    ("raised", "code", "words"),
    [
        (ModuleNotFoundError("torch", name="torch"), 1, "pip install '.[train]'"),
        (PermissionError(13, "Permission denied", "runs/a"), 1, "runs/a: Permission denied."),
        (KeyboardInterrupt(), 130, "Interrupted."),
    ],
)
def test_a_failure_is_one_line_and_an_exit_code(run_command, monkeypatch, raised, code, words):
    def fail(*arguments):
        raise raised

    monkeypatch.setattr("conceptserve_server.serve", fail)
    finished = run_command("serve", "bundle")
    assert finished.code == code
    (line,) = finished.err.strip().splitlines()
    assert words in line


def test_a_bug_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError), exit_on_failure():
        raise ZeroDivisionError
