"""The example that turns molecules into graphs."""

import json

import pytest
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from conceptserve_dataio import read_data
from examples.molecules import write_folder

ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"
RINGS = [f"{side}C1{'C' * size}C1" for size in range(1, 21) for side in ("O", "Cl")]


def test_molecules_become_graphs_with_their_groups_and_no_scaffold_is_in_two_splits(
    tmp_path, capsys
):
    rows = [f"0,{ASPIRIN}", f"0,[Na+].{ASPIRIN}", "1,C1CC", "1,", "x,CC", "1,CCO", "0,OCC"]
    rows += [f"{at % 2},{smiles}" for at, smiles in enumerate(RINGS)]
    (table := tmp_path / "t.csv").write_text("\n".join(["BBBP,smiles", *rows]), "utf-8-sig")
    write_folder(table, tmp_path / "out")
    assert capsys.readouterr().out.splitlines()[1:] == [
        "Left out 2 row(s) whose SMILES cannot be read.",
        "Left out 1 row(s) whose label is not 0 or 1.",
        "Left out 1 row(s) that repeat a molecule.",
        "Left out 2 row(s) that give one molecule both labels.",
    ]
    data = read_data(tmp_path / "out")
    aspirin = json.loads(data.graphs[0].read_text())
    assert (len(data), len(aspirin["nodes"]), len(aspirin["edges"])) == (41, 13, 13)
    groups = {name for name, has in zip(data.schema.concepts, data.concepts[0], strict=True) if has}
    assert groups == {"carboxylic_acid", "ester", "benzene_ring"}

    def scaffolds(split):
        files = (json.loads(path.read_text()) for path in data.split(split).graphs)
        return {MurckoScaffoldSmiles(each["graph"]["smiles"]) for each in files}

    found = [*map(scaffolds, ("train", "val", "test"))]
    assert sum(map(len, found)) == len(set.union(*found)) == 21


def test_a_table_without_its_columns_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("BBBP;smiles\n1;CC\n")
    with pytest.raises(SystemExit, match="has no column 'BBBP'"):
        write_folder(tmp_path / "t.csv", tmp_path / "out")
