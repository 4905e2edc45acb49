from typing import NamedTuple

import pytest

from conceptserve_runtime import ConceptModel
from tests.support.clinic import clinic_bundle, clinic_rows, features_of, write_rows


class Clinic(NamedTuple):
    bundle: object
    data: object
    rows: list
    #: Each test row with its answer, asked for alone.
    tested: list


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    rows = clinic_rows(bundle := clinic_bundle(folder / "bundle"))
    data, model = write_rows(folder / "data/labels.csv", rows).parent, ConceptModel(bundle)
    tested = [(r, model.predict(features=features_of(r))) for r in rows if r["split"] == "test"]
    return Clinic(bundle, data, rows, tested)
