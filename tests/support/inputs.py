"""A small trained model for each input, and for an image with a row. Nothing is downloaded."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.support.once import built_once

KINDS = ("text", "signal", "graph", "image+row")
MAX_TOKENS = 32
#: `fever` and `cough` are the concepts, and the label is "ill" if both are there.
NOTE = "Patient has fever today, and a cough at night."
FILLERS = [
    "patient",
    "has",
    "today",
    "and",
    "a",
    "at",
    "night",
    "seen",
    "in",
    "clinic",
    "the",
    "was",
    "calm",
    "café",
    ",",
    ".",
]
CHANNELS, RATE, SAMPLES = ("I", "II", "V1"), 100, 400
SIDE = 16


class InputModel(NamedTuple):
    bundle: Path
    data: Path
    run: Path
    #: One input, as keywords of `predict`.
    given: dict


def write_labels(folder, records):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    return folder


def _records(rows, one, other):
    """Each row's number, two concepts, and cells."""
    for row in range(rows):
        first, second = row % 2, row // 2 % 2
        split = ("train", "train", "train", "val", "test")[row // 4 % 5]
        label = "ill" if first and second else "well"
        yield row, first, second, {"label": label, "split": split, one: first, other: second}


def text_encoder(folder):
    """Saves a tiny BERT with random weights, as `save_pretrained` does."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "fever", "cough", "##ish", *FILLERS]
    vocabulary = {word: number for number, word in enumerate(words)}
    BertTokenizer(vocabulary, strip_accents=False).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": MAX_TOKENS}
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, num_attention_heads=2, **sizes)
    torch.manual_seed(0)
    BertModel(config).save_pretrained(folder)
    return folder


def text_folder(folder, rows=240):
    random, records = np.random.default_rng(0), []
    for _, fever, cough, cells in _records(rows, "fever", "cough"):
        words = [*random.choice(FILLERS, random.integers(5, 12)), *["fever"] * fever]
        words = random.permutation([*words, *["cough"] * cough])
        records.append({"text": " ".join(words), **cells})
    return write_labels(folder, records)


def signal_of(burst, drift, seed=0, rate=RATE):
    """[samples, channels] in mV. A `burst` is in the last quarter of II; `drift` sways V1."""
    random, time = np.random.default_rng(seed), np.arange(SAMPLES * rate // RATE) / rate
    hertz, phases = random.uniform(1, 8, (6, 3)), random.uniform(0, 7, (6, 3))
    signal = 0.05 * np.sin(2 * np.pi * hertz * time[:, None, None] + phases).sum(axis=1)
    signal[:, 1] += burst * np.sin(2 * np.pi * 15 * time) * np.exp(-(((time - 3.5) / 0.3) ** 4))
    signal[:, 2] += drift * np.sin(2 * np.pi * time + phases[0, 0])
    return signal


def write_wfdb(path, signal, channels=CHANNELS, rate=RATE, unit="mV", gain=1000, comment=""):
    """Writes `path`.hea and `path`.dat in format 16, and returns the header's path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{path.name} {len(channels)} {rate} {len(signal)}"]
    lines += [f"{path.name}.dat 16 {gain}/{unit} 16 0 0 0 0 {name}" for name in channels]
    path.with_suffix(".dat").write_bytes((signal * gain).round().astype("<i2").tobytes())
    path.with_suffix(".hea").write_text("\n".join([*lines, f"# {comment}", ""]), "utf-8")
    return path.with_suffix(".hea")


def signal_folder(folder, rows=80):
    records = []
    for row, burst, drift, cells in _records(rows, "burst", "drift"):
        write_wfdb(folder / "records" / f"r{row}", signal_of(burst, drift, row))
        records.append({"signal": f"records/r{row}.hea", **cells})
    return write_labels(folder, records)


def graph_of(red, triangle, seed=0, size=None):
    """A tree, in node-link form. Its node 0 can be `red`, and three more can be a triangle."""
    random = np.random.default_rng(seed)
    size = size or int(random.integers(4, 12))
    edges = [(int(random.integers(node)), node) for node in range(1, size)]
    edges += [(size - 1, size), (size, size + 1), (size + 1, size + 2), (size + 2, size)] * triangle
    features = [
        [int(red and not node), random.uniform(1, 9)] for node in range(size + 3 * triangle)
    ]
    return {
        "directed": False,
        "graph": {"feature_names": ["red", "weight"]},
        "nodes": [{"id": node, "features": own} for node, own in enumerate(features)],
        "edges": [{"source": a, "target": b, "features": [(a + b) % 2]} for a, b in edges],
    }


def graph_folder(folder, rows=240):
    (folder / "graphs").mkdir(parents=True)
    records = []
    for row, red, triangle, cells in _records(rows, "red", "triangle"):
        (folder / f"graphs/{row}.json").write_text(json.dumps(graph_of(red, triangle, row)))
        records.append({"graph": f"graphs/{row}.json", **cells})
    return write_labels(folder, records)


def image_row_folder(folder, rows=200):
    """The concept `spot` is only in the picture, at its top left, and `old` only in the row."""
    random, records = np.random.default_rng(0), []
    (folder / "images").mkdir(parents=True)
    for row, spot, old, cells in _records(rows, "spot", "old"):
        pixels = random.integers(40, 90, (SIDE, SIDE, 3), np.uint8)
        pixels[1:6, 1:6] += np.uint8(160 * spot)
        Image.fromarray(pixels).save(folder / "images" / f"{row}.png")
        age = "" if row % 23 == 22 else int(random.integers(20, 45) + 40 * old)
        ward = ("east", "west")[int(random.integers(2))]
        records.append({"image": f"images/{row}.png", "age": age, "ward": ward, **cells})
    return write_labels(folder, records)


def small_convolutions():
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 16, 1), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))


def input_bundle(kind):
    """A MixCEM named as its kind, or "image-row", which has `small_convolutions`."""
    name = kind.replace("+", "-")

    def build(folder):
        from conceptserve_export import export
        from conceptserve_train import TrainConfig, train

        data, own = folder / "data", None
        if kind == "text":
            text_folder(data)
            settings = {"backbone": str(text_encoder(folder / "encoder")), "epochs": 10}
            settings |= {"batch_size": 12, "learning_rate": 0.005}
        elif kind == "signal":
            signal_folder(data)
            settings = {"epochs": 20, "batch_size": 16}
        elif kind == "graph":
            graph_folder(data)
            settings = {"hidden_layers": (24, 24, 24), "epochs": 40, "learning_rate": 0.01}
        else:
            own, ranges = small_convolutions(), image_row_folder(data).with_name("ranges.csv")
            ranges.write_text("feature,min,max\nage,0,130\n")
            settings = {"input": "image", "features": ("age", "ward"), "ranges": ranges}
            settings |= {"image_size": SIDE, "epochs": 25, "learning_rate": 0.02, "augment": "none"}
        export(train(data, folder / "run", TrainConfig(**settings), backbone=own), folder / name)

    folder = built_once(f"input-{name}", build)
    given = {
        "text": {"text": NOTE},
        "signal": {"signal": folder / "data/records/r19.hea"},
        "graph": {"graph": folder / "data/graphs/19.json"},
        "image+row": {
            "image": folder / "data/images/19.png",
            "features": {"age": 70, "ward": "east"},
        },
    }
    return InputModel(folder / name, folder / "data", folder / "run", given[kind])
