"""A student's run of format 2, whose teacher is not stored. Never remake it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from conceptserve_train import load_run

STORED = Path(__file__).parent / "student-v2"
PICTURE = (np.arange(50 * 70 * 3).reshape(50, 70, 3) // 60 + 70).astype(np.uint8)


def test_it_opens_and_gives_the_concepts_that_it_gave():
    run = load_run(STORED / "run")
    pixels = run._input.prepare(PICTURE, None, 10**6, None).array
    concepts = run._network(torch.tensor(pixels[None]))[0][0].tolist()
    assert run._record.preprocessing.resizer == "simd"
    assert concepts == pytest.approx(json.loads((STORED / "expected.json").read_text()), abs=0.01)
