"""`benchmarks.gpu_check`, on a machine that has little more than PyTorch."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.gpu_check import stages
from benchmarks.gpu_check.stages import Failed, NotRun, Setting, run_stages
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

ABSENT = (
    "grpc", "imagecodecs", "matplotlib", "openpyxl", "pi_heif", "pillow_heif",
    "prometheus_client", "pydantic_settings", "pydicom", "tifffile", "typer", "conceptserve",
)  # fmt: skip


@pytest.fixture(scope="module")
def few_packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    for installed in Path(sysconfig.get_path("purelib")).iterdir():
        if not installed.name.startswith(ABSENT):
            (folder / installed.name).symlink_to(installed)
    return folder


def check(packages, *options):
    """With -S, Python sees only these packages."""
    bare = {"PYTHONPATH": str(packages), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-S", "-m", "benchmarks.gpu_check", *options],
        cwd=ROOT,
        env=os.environ | bare | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout.partition("## Result")[2].strip().splitlines()


def test_on_the_cpu_the_first_two_stages_pass(few_packages):
    status, report = check(few_packages, "--device", "cpu")
    assert [line.split(": ")[1] for line in report[:4]] == 2 * ["passed"] + 2 * ["not run"], report
    assert (status, report[-1]) == (0, "Passed on the CPU. No GPU was checked.")


def test_with_no_gpu_it_fails_and_says_why(few_packages):
    status, report = check(few_packages)
    assert all("not run: PyTorch" in line and "--device cpu" in line for line in report[:4])
    assert (status, report[-1]) == (1, "Failed: no stage could run.")


@pytest.mark.parametrize(
    ("error", "verdict", "passes"),
    [
        (Failed("it is wrong."), "failed: it is wrong.", False),
        (KeyError("x"), "failed: KeyError: 'x'", False),
        (NotRun("no provider."), "not run: no provider.", True),
        (ModuleNotFoundError(name="onnx"), "not run: the Python module 'onnx' is not", True),
    ],
)
def test_one_stage_stops_no_other(error, verdict, passes, monkeypatch, tmp_path, capsys):
    def fail(setting):
        raise error

    def stage(name):
        return SimpleNamespace(check=fail if name.endswith("families") else print)

    monkeypatch.setattr(stages, "import_module", stage)
    assert run_stages([1, 2], Setting("cpu", tmp_path)) is passes
    first, second, *_ = capsys.readouterr().out.partition("## Result")[2].strip().splitlines()
    assert verdict in first
    assert ": passed: " in second
