"""What is public can never change, so adding a name is a decision made here."""

import importlib
import tomllib
from pathlib import Path

import pytest

from tests.support.tools import ROOT

PUBLIC = {
    "conceptserve": (
        "AsyncClient CANNOT_JUDGE Case ClassExplanation Client ConceptGroup ConceptServeError "
        "Confirmation Counterfactual Explanation FeatureRange GraphInput HeatMaps MemoryEntry "
        "ModelInfo Prediction SignalInput Suggestion TextInput"
    ),
    "conceptserve_cli": "main",
    "conceptserve_dataio": "LabelledData read_data read_data_for",
    "conceptserve_evaluate": "CurvePoint Evaluation evaluate",
    "conceptserve_export": "Adapted Exported adapt export import_checkpoint wrap",
    "conceptserve_runtime": (
        "Answer CANNOT_JUDGE ClassExplanation ConceptError ConceptModel Counterfactual "
        "Explanation Group Schema Suggestion"
    ),
    "conceptserve_server": "Settings serve",
    "conceptserve_studies": "",
    "conceptserve_train": (
        "Batch Datasets Family FamilyOptions Fitted Objective Run TrainConfig load_run "
        "register_family train"
    ),
}
BUILD = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]


@pytest.mark.parametrize("folder", BUILD["targets"]["wheel"]["packages"])
def test_a_package_exports_these_names_and_no_module(folder):
    package = importlib.import_module(Path(folder).name)
    assert sorted(package.__all__) == PUBLIC[package.__name__].split()
    assert all(hasattr(package, name) for name in package.__all__)
    assert not list((ROOT / folder).glob("[!_]*.py"))
