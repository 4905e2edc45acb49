import json

import pytest

from conceptserve_runtime import ConceptModel
from tests.support.bundles import SCHEMA, make_bundle, picture


@pytest.fixture
def data(tmp_path):
    rows = ["image,label,split,granularity,cell_size,colour::red,colour::blue"]
    for seed in range(12):
        (tmp_path / f"{seed}.png").write_bytes(picture(seed))
        rows.append(f"{seed}.png,{SCHEMA.classes[seed % 3]},test,1,big,0,1")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return tmp_path


def test_it_lists_exactly_the_samples_whose_label_changes(run_command, image_bundle, data):
    new = make_bundle(data / "new", seed=2)
    old_model, new_model = ConceptModel(image_bundle), ConceptModel(new)
    changed = {
        str(path)
        for path in data.glob("*.png")
        if old_model.predict(path).label != new_model.predict(path).label
    }
    found = json.loads(run_command("diff", image_bundle, new, data, "--json").out)
    assert {each["sample"] for each in found["changed"]} == changed != set()
    assert found["concept_flips"]

    gated = run_command("diff", image_bundle, new, data, "--max-changed", 0)
    assert (gated.code, f"Labels changed: {len(changed)} of 12" in gated.out) == (1, True)
    assert run_command("diff", new, new, data, "--max-changed", 0).code == 0


def test_bundles_of_different_inputs_are_refused(run_command, image_bundle, table_bundle, data):
    assert "take different inputs" in run_command("diff", image_bundle, table_bundle, data).err
