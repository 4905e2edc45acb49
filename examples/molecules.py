"""Turns MoleculeNet's BBBP table of molecules into a data folder of graphs. Needs RDKit.

    python -m examples.molecules BBBP.csv data/molecules [--seed 0 | --rarest]

Atoms are the nodes, bonds are the edges, and functional groups are the concepts. The label says
whether a molecule crosses the blood-brain barrier. Molecules with one scaffold stay in one split,
so the test split asks about ring systems that training never showed.

The table is from I. F. Martins and others, "A Bayesian approach to in silico blood-brain barrier
penetration modeling", Journal of Chemical Information and Modeling 52, 2012.
"""

import argparse
import csv
import json
import random
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

LABELS = {"1": "crosses", "0": "stays out"}
ELEMENTS = ("C", "N", "O", "F", "P", "S", "Cl", "Br", "I")
BONDS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
SMARTS = {
    "carboxylic_acid": "[CX3](=O)[OX2H,OX1-]",
    "alcohol": "[OX2H][CX4]",
    "phenol": "[OX2H]c",
    "ether": "[OX2;!$(O[CX3]=O)]([#6])[#6]",
    "ester": "[CX3](=O)[OX2][#6]",
    "ketone": "[#6][CX3](=O)[#6]",
    "amide": "[CX3](=O)[NX3]",
    "beta_lactam": "O=C1CCN1",
    "primary_amine": "[NX3H2][CX4]",
    "tertiary_amine": "[NX3]([CX4])([CX4])[CX4]",
    "sulfonyl": "[SX4](=O)=O",
    "halogen": "[F,Cl,Br,I][#6]",
    "benzene_ring": "c1ccccc1",
    "aromatic_nitrogen": "n",
}
GROUPS = {name: Chem.MolFromSmarts(smarts) for name, smarts in SMARTS.items()}
HELD_OUT = 0.1


def atom_features(atom: Chem.Atom) -> dict[str, int]:
    """One atom's features, by name."""
    return {
        **{element: int(atom.GetSymbol() == element) for element in ELEMENTS},
        **{f"{count} H": int(min(atom.GetTotalNumHs(), 3) == count) for count in range(4)},
        "aromatic": int(atom.GetIsAromatic()),
        "in a ring": int(atom.IsInRing()),
        "positive": int(atom.GetFormalCharge() > 0),
        "negative": int(atom.GetFormalCharge() < 0),
    }


def node_link(molecule: Chem.Mol) -> dict[str, Any]:
    """The molecule as networkx's `node_link_data` would write it."""
    nodes = [
        {
            "id": atom.GetIdx(),
            "label": atom.GetSymbol(),
            "features": [*atom_features(atom).values()],
        }
        for atom in molecule.GetAtoms()
    ]
    edges = [
        {
            "source": bond.GetBeginAtomIdx(),
            "target": bond.GetEndAtomIdx(),
            "features": [*(int(bond.GetBondType().name == b) for b in BONDS), int(bond.IsInRing())],
        }
        for bond in molecule.GetBonds()
    ]
    names = list(atom_features(molecule.GetAtomWithIdx(0)))
    about = {"smiles": Chem.MolToSmiles(molecule), "feature_names": names}
    return {"directed": False, "multigraph": False, "graph": about, "nodes": nodes, "edges": edges}


def read_molecules(table: Path) -> tuple[dict[str, str], Counter[str]]:
    """Returns each distinct molecule's label by its SMILES, and why other rows were left out."""
    labels, left_out = defaultdict(list), Counter[str]()
    with table.open(encoding="utf-8-sig", newline="") as file, rdBase.BlockLogs():
        rows = csv.DictReader(file, restval="")
        if absent := {"smiles", "BBBP"}.difference(rows.fieldnames or ()):
            raise SystemExit(f"{table} has no column {min(absent)!r}. Commas part its cells.")
        for row in rows:
            molecule = Chem.MolFromSmiles(row["smiles"].strip())
            if not molecule or not molecule.GetNumAtoms():
                left_out["whose SMILES cannot be read"] += 1
            elif (label := LABELS.get(row["BBBP"].strip())) is None:
                left_out["whose label is not 0 or 1"] += 1
            else:  # Without the counter-ion of a salt. A graph does not show stereochemistry.
                parent = max(Chem.GetMolFrags(molecule, asMols=True), key=Chem.Mol.GetNumAtoms)
                labels[Chem.MolToSmiles(parent, isomericSmiles=False)].append(label)
    agreed = {smiles: found[0] for smiles, found in labels.items() if len({*found}) == 1}
    for smiles, found in labels.items():
        if smiles not in agreed:
            left_out["that give one molecule both labels"] += len(found)
        elif found[1:]:
            left_out["that repeat a molecule"] += len(found) - 1
    return agreed, left_out


def scaffold_splits(molecules: list[str], seed: int | None) -> dict[str, str]:
    """Fills the test and the validation split with whole scaffolds.

    With a `seed` they are drawn. With none they are the rarest, as in MoleculeNet.
    """
    by_scaffold = defaultdict(list)
    for smiles in molecules:
        by_scaffold[MurckoScaffoldSmiles(smiles)].append(smiles)
    families = sorted(by_scaffold.values(), key=len)
    if seed is not None:
        random.Random(seed).shuffle(families)
    size, splits, taken = HELD_OUT * len(molecules), {}, Counter[str]()
    for family in families:
        fitting = (name for name in ("test", "val") if taken[name] + len(family) <= size)
        split = next(fitting, "train") if len(family) <= max(size / 2, 1) else "train"
        taken[split] += len(family)
        splits |= dict.fromkeys(family, split)
    return splits


def write_folder(table: Path, out: Path, seed: int | None = 0) -> None:
    """Writes `labels.csv`, and a file in `graphs` for each molecule."""
    labels, left_out = read_molecules(table)
    splits = scaffold_splits(list(labels), seed)
    (out / "graphs").mkdir(parents=True)
    with (out / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["graph", "label", "split", *GROUPS])
        for number, (smiles, label) in enumerate(labels.items()):
            molecule, name = Chem.MolFromSmiles(smiles), f"graphs/{number:04}.json"
            (out / name).write_text(json.dumps(node_link(molecule)), "utf-8")
            groups = (int(molecule.HasSubstructMatch(group)) for group in GROUPS.values())
            writer.writerow([name, label, splits[smiles], *groups])
    print(f"Wrote {out}, with {len(labels):,} molecules.")
    for why, count in left_out.items():
        print(f"Left out {count} row(s) {why}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Turns BBBP.csv into a data folder of graphs.")
    parser.add_argument("table", type=Path, help="a CSV file with the columns smiles and BBBP")
    parser.add_argument("out", type=Path, help="the data folder to write, which must be new")
    parser.add_argument("--seed", type=int, default=0, help="draws the scaffolds to hold out")
    parser.add_argument("--rarest", action="store_true", help="hold out the rarest scaffolds")
    options = parser.parse_args()
    if not options.table.is_file():
        parser.error(f"there is no file {options.table}")
    if options.out.exists():
        parser.error(f"{options.out} exists already")
    write_folder(options.table, options.out, None if options.rarest else options.seed)
