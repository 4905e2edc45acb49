"""What is stored for graphs, a recurrent backbone and a captioner. Never remake the samples."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from conceptserve_dataio._datasets import read_captioning
from conceptserve_runtime import ConceptModel
from conceptserve_train import load_run

STORED = Path(__file__).parent / "domains-v2"
TRIANGLE = {
    "nodes": [{"id": name, "features": [name == "a", 4]} for name in "abcd"],
    "edges": [{"source": a, "target": b, "features": [1]} for a, b in ("ab", "bc", "cd", "db")],
}
GIVEN = {
    "shapes": {"graph": TRIANGLE},
    "latch": {"signal": np.eye(16, 3, -9)},
    "notes": {"image": np.full((20, 20, 3), (210, 30, 30), np.uint8)},
}
RUNS = {"shapes": "graph-run", "latch": "gru-run", "notes": "sentence-run"}


@pytest.mark.parametrize("name", GIVEN)
def test_a_bundle_and_its_run_answer_as_they_did(name):
    model, run = ConceptModel(STORED / f"{name}.zip"), load_run(STORED / RUNS[name])
    answer, then = (
        model.predict(**GIVEN[name]),
        json.loads((STORED / "expected.json").read_text())[name],
    )
    assert answer.probabilities == pytest.approx(then["probabilities"], abs=1e-4)
    assert answer.sentence == then["sentence"]
    array = model._prepare(**GIVEN[name], rate=None, channels=(), unit="").array[None]
    concepts = run._network(torch.tensor(array))[0][0].tolist()
    assert concepts == pytest.approx(list(then["concepts"].values()), abs=1e-4)


def test_a_data_folder_still_says_what_wrote_its_sentences():
    assert read_captioning(STORED) == load_run(STORED / "sentence-run")._record.captioner
    assert read_captioning(STORED).prompt == "describe"


def test_a_stored_graph_is_exported_as_it_was_sent(run_command, tmp_path):
    store, out = shutil.copy(STORED / "cases.db", tmp_path), tmp_path / "out"
    assert "--input graph" in run_command("cases", "export", "--cases", store, "--out", out).out
    path, *cells = (out / "labels.csv").read_text("utf-8").splitlines()[1].split(",")
    assert (json.loads((out / path).read_text()), cells) == (TRIANGLE, ["ill", "Zoë", "yes", ""])
