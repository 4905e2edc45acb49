"""Small data sets that a model can learn in a second."""

import csv

import numpy as np
from PIL import Image

FEATURES = ("x0", "x1", "x2", "x3", "x4")
SHAPES = ("flat", "round", "tall")
# A real timm architecture of 0.4 million weights.
TINY_BACKBONE = {"backbone": "timm/test_resnet", "pretrained": False, "image_size": 32}


def _write(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder


def _split(row):
    return ("train", "train", "train", "val", "test")[row % 5]


def table_folder(folder, rows=1000, noise=0.25):
    """The concepts decide the label, and the features show them through some noise."""
    random = np.random.default_rng(0)
    records = []
    for row in range(rows):
        big, dark, shape = *random.integers(0, 2, 2), random.integers(0, 3)
        seen = np.array([big, dark, *np.eye(3)[shape]]) + noise * random.standard_normal(5)
        seen[0] = 1e5 + 1e4 * seen[0]  # Beyond fp16, as a platelet count is.
        label = "c" if shape == 2 else "ab"[big]
        concepts = {"big": big, "dark": dark, "shape": SHAPES[shape]}
        features = dict(zip(FEATURES, seen.round(4), strict=True))
        records.append({"label": label, "split": _split(row), **concepts, **features})
    return _write(folder, records)


def image_folder(folder, rows=160):
    """Noisy squares: red or not, and blue or not. The label counts the colours."""
    random = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    records = []
    for row in range(rows):
        red, blue = random.integers(0, 2, 2)
        pixels = random.integers(0, 60, (40, 36, 3)) + np.array([150 * red, 80, 150 * blue])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/{row}.png")
        label = ("none", "one", "both")[red + blue]
        record = {"image": f"images/{row}.png", "label": label, "split": _split(row)}
        records.append(record | {"red": red, "blue": blue})
    return _write(folder, records)


FORMULAS = {
    "xor": lambda a, b, c, d, e: a != b,
    "mixed": lambda a, b, c, d, e: (a and not b) or (c and d),
}


def formula_folder(folder, formula, rows=1000):
    """Five independent concepts, each shown by one feature. The label is a formula of them."""
    random, records = np.random.default_rng(0), []
    for row in range(rows):
        bits = random.integers(0, 2, 5)
        seen = (bits + 0.1 * random.standard_normal(5)).round(4)
        record = {"label": "holds" if formula(*bits) else "fails", "split": _split(row)}
        records.append(record | dict(zip([*"abcde", *FEATURES], [*bits, *seen], strict=True)))
    return _write(folder, records)


PLANTED_COLUMNS = tuple(f"x{number}" for number in range(10))
PLANTED_MASKS = [("x0", "x1"), ("x2", "x3", "x4"), ("x5", "x6")]


def planted_folder(folder, labelled, rows=2000):
    """Three concepts, each the sign of a sum of a few columns. The label spells all three."""
    random, records = np.random.default_rng(0), []
    for row in range(rows):
        seen = dict(zip(PLANTED_COLUMNS, random.standard_normal(10).round(4), strict=True))
        bits = [int(sum(seen[column] for column in mask) > 0) for mask in PLANTED_MASKS]
        record = {"label": "class " + "".join(map(str, bits)), "split": _split(row)}
        records.append(record | {f"c{n}": bits[n] for n in range(labelled)} | seen)
    return _write(folder, records)


WARD_FEATURES = ("creatinine", "pressure", "lactate", "ward")
WARD_PATIENT = {"creatinine": 3.0, "pressure": 55.0, "lactate": 4.0, "ward": "north"}


def ward_folder(folder, rows=2500, labelled=1.0):
    """Patients, with gaps. Risk rises with creatinine, and where someone ordered a lactate."""
    random, records = np.random.default_rng(0), []
    for row in range(rows):
        creatinine, pressure = random.lognormal(0.3, 0.6), random.normal(80, 20)
        is_ordered = random.random() < 0.5
        odds = np.exp(2 * np.log(creatinine) + 2 * (pressure < 65) + 2 * is_ordered - 3)
        features = {
            "creatinine": round(creatinine, 2),
            "pressure": round(pressure),
            "lactate": round(random.lognormal(1, 0.3), 2) if is_ordered else ("", "NA")[row % 2],
            "ward": random.choice(["north", "south", ""]),
        }
        concepts = {"renal": int(creatinine > 2), "shock": int(pressure < 65)}
        if random.random() > labelled:
            concepts = dict.fromkeys(concepts, "")
        label = "died" if random.random() < odds / (1 + odds) else "survived"
        records.append({"label": label, "split": _split(row), **concepts, **features})
    return _write(folder, records)
