import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_cli._demo._server import child_server
from conceptserve_cli._demo._walkthrough import held_out_digits, random_rows
from conceptserve_runtime import ConceptError, ConceptModel
from examples import digit_sum
from tests.support.servers import PATIENCE_S
from tests.support.tools import ROOT

WITHOUT_TORCH = """
import sys, conceptserve_cli
try:
    conceptserve_cli.main()
finally:
    assert "torch" not in sys.modules
"""


@pytest.fixture
def children(monkeypatch):
    """The processes that the test's code starts."""
    started, popen = [], subprocess.Popen

    def watched(*arguments, **options):
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", watched)
    return started


@pytest.mark.slow
def test_the_demo_is_right_then_wrong_then_put_right(tmp_path):
    # An old terminal, and a setting that would stop the user's own server.
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "CONCEPTSERVE_SERVE_WORKERS": "0"}
    finished = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, "demo"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=environment,
        timeout=PATIENCE_S,
    )

    assert (finished.returncode, finished.stderr) == (0, "")
    verdicts = re.findall(r"sure\): (\w+)", finished.stdout)
    assert (verdicts[0], verdicts[1], verdicts[-1]) == ("right", "WRONG", "right")
    clean, noisy, corrected = map(int, re.findall(r"(\d+)%$", finished.stdout, re.MULTILINE))
    assert noisy < corrected < clean
    assert "flagged as unlike the training data" in finished.stdout


def test_ending_the_demo_ends_its_server(children):
    with pytest.raises(KeyboardInterrupt), child_server(DEMO_BUNDLE):
        signal.raise_signal(signal.SIGTERM)
    assert [child.poll() for child in children] == [0]


def test_a_server_that_cannot_start_gives_its_reason(tmp_path):
    with pytest.raises(ConceptError, match="is not a bundle"), child_server(tmp_path):
        pass


def test_the_built_in_bundle_is_small_and_holds_no_local_path():
    content = b"".join(file.read_bytes() for file in DEMO_BUNDLE.iterdir())
    assert len(content) < 2_000_000
    assert b"site-packages" not in content
    assert bytes(ROOT / "examples") not in content


def test_the_built_in_model_is_the_examples_and_reads_unseen_digits():
    model = ConceptModel(DEMO_BUNDLE, device="cpu")
    rows = list(random_rows(200, np.random.default_rng(1)))

    assert model.schema.groups == digit_sum.SCHEMA.groups
    assert np.mean([model.predict(row.png()).label == row.label for row in rows]) > 0.85


def test_no_digit_is_in_two_splits():
    splits = [digit_sum.DigitSums(split, 1).images.numpy() for split in ("train", "val")]
    pixels = [(images * 255).round().astype(np.uint8) for images in splits]
    every = np.concatenate([*pixels, held_out_digits()[0]])
    assert len(np.unique(every, axis=0)) == len(every)


@pytest.mark.slow
def test_the_example_builds_a_bundle_that_takes_the_demos_inputs(tmp_path):
    digit_sum.build(tmp_path / "bundle", samples=256, epochs=1)

    model = ConceptModel(tmp_path / "bundle", device="cpu")
    (row,) = random_rows(1, np.random.default_rng(0))
    corrected = model.intervene(model.predict(row.png()), row.concepts)
    assert corrected.concepts[f"second::{row.digits[1]}"] == 1
