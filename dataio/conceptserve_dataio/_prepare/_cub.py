"""CUB-200-2011 (Wah et al., 2011), with the concepts of Koh et al. (2020)."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from conceptserve_runtime._common import NotFoundError
from ._download import Download, Sample, draw_splits, find, records

# Koh et al.'s 112 of the 312 attributes, from 0. Voting again does not give the same list.
_SELECTED = """
    1 4 6 7 10 14 15 20 21 23 25 29 30 35 36 38 40 44 45 50 51 53 54 56 57 59 63 64 69 70 72 75 80
    84 90 91 93 99 101 106 110 111 116 117 119 125 126 131 132 134 145 149 151 152 153 157 158 163
    164 168 172 178 179 181 183 187 188 193 194 196 198 202 203 208 209 211 212 213 218 220 221 225
    235 236 238 239 240 242 243 244 249 253 254 259 260 262 268 274 277 283 289 292 293 294 298 299
    304 305 308 309 310 311
"""
_INCOMPLETE = """
    has_bill_shape has_head_pattern has_breast_color has_bill_length has_wing_shape has_tail_pattern
    has_bill_color
"""
_NOT_VISIBLE = "1"


def read_cub(source: Path) -> Download:
    """The official test split; a fifth of each species' other images validate."""
    root = find(source, "train_test_split.txt").parent
    paths, species, is_training, class_names = (
        {key: value for key, value, *_ in records(root / f"{name}.txt")}
        for name in ("images", "image_class_labels", "train_test_split", "classes")
    )
    by_species = defaultdict(list)
    for image, path in paths.items():
        if is_training[image] == "1":
            by_species[species[image]].append(path)
    splits: dict[str, str] = {}
    for members in by_species.values():
        splits |= draw_splits(members, {"val": 0.2})

    voters = {image: species[image] for image, path in paths.items() if splits.get(path) == "train"}
    selected = [int(index) for index in _SELECTED.split()]
    names = _attribute_names(root)
    votes = _majority_votes(root, voters, len(names))
    profiles = {kind: vote[selected].tolist() for kind, vote in votes.items()}
    samples = []
    for image, path in paths.items():
        label = class_names[species[image]].partition(".")[2]
        samples.append(Sample(path, label, splits.get(path, "test"), profiles[species[image]]))
    columns = [names[index] for index in selected]
    incomplete = [name for name in columns if name.partition("::")[0] in _INCOMPLETE.split()]
    return Download(root / "images", columns, samples, incomplete)


def _attribute_names(root: Path) -> list[str]:
    # The archive puts this file beside its folder, not in it.
    for folder in (root / "attributes", root, root.resolve().parent):
        if (path := folder / "attributes.txt").is_file():
            return [name for _, name in records(path)]
    raise NotFoundError(f"There is no attributes.txt in or beside {root}.", reason="DATA_NOT_FOUND")


def _majority_votes(root: Path, voters: dict[str, str], attributes: int) -> dict[str, np.ndarray]:
    """By species. "Absent" does not count where the part was not visible; a tie is "present"."""
    lead = {species: np.zeros(attributes, dtype=np.int64) for species in voters.values()}
    labels = records(root / "attributes" / "image_attribute_labels.txt")
    for image, attribute, present, certainty, *_ in labels:  # Some lines have a column too many.
        if image in voters and (present == "1" or certainty != _NOT_VISIBLE):
            lead[voters[image]][int(attribute) - 1] += 1 if present == "1" else -1
    return {species: (margin >= 0).astype(np.int64) for species, margin in lead.items()}
