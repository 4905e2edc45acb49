"""The whole product, installed as a user would. Needs a package index."""

import re
import shutil
import sys

import pytest

from tests.support.environments import Environment, build_wheel, run
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_environment(tmp_path_factory):
    # One for all tests: the dependencies are the same, and are most of the time.
    environment = Environment(tmp_path_factory.mktemp("bare"))
    yield environment
    shutil.rmtree(environment.folder)


@pytest.fixture
def environment(shared_environment):
    yield shared_environment
    shared_environment.pip("uninstall", "--yes", "conceptserve")


def assert_the_demo_runs_without_torch(environment):
    assert "correct" in environment.run("conceptserve", "demo").lower()
    assert not environment.packages().keys() & {"torch", "onnx", "lightning"}


def test_from_a_built_wheel(environment, tmp_path):
    environment.install(build_wheel(ROOT, tmp_path))
    assert_the_demo_runs_without_torch(environment)

    with pytest.raises(AssertionError, match=r"Error: This command needs the `train` extra"):
        environment.run("conceptserve", "train", tmp_path, "--out", tmp_path / "run")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this copy is not a git checkout")
def test_from_a_git_url(environment):
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    environment.install(f"git+{ROOT.as_uri()}@{commit}")
    assert_the_demo_runs_without_torch(environment)


def test_as_the_cpu_image_does_it_with_no_cuda_code(environment):
    """Last, since it changes the shared environment's ONNX Runtime."""
    stage = (ROOT / "Dockerfile").read_text().partition("AS cpu-packages")[2].partition("FROM")[0]
    pip = f"{sys.executable} -m pip --python {environment.folder}/bin/python"
    script = re.sub("(?m)^(RUN|ARG) ", "", stage).replace("/opt/conceptserve/bin/pip", pip)
    run("bash", "-ec", script, cwd=ROOT)

    assert not list(environment.folder.rglob("libonnxruntime_providers_cuda*"))
    assert "pillow-heif" not in {name.replace("_", "-") for name in environment.packages()}
    assert_the_demo_runs_without_torch(environment)
