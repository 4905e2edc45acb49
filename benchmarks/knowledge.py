"""What rules and graphs are worth: digits from their sums, and corrections along a known graph.

    python -m benchmarks.knowledge [digits] [graph] [--seeds 3] [--split test]

The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository (CC BY 4.0).
"""

import argparse
import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits

from conceptserve_dataio import read_data_for
from conceptserve_evaluate._answers import EvalSet, answerer, encode, reader_for
from conceptserve_export import export
from conceptserve_runtime._decision import Engine, Mode
from conceptserve_train import TrainConfig, train

PLACES = ("first", "second")
PIXELS = tuple(f"{place}_{pixel}" for place in PLACES for pixel in range(64))
# Each split has its own handwriting: these positions in the data set, modulo 5.
_FOLDS = {"train": ([2, 3, 4], 6000), "val": ([1], 1000), "test": ([0], 2000)}

NODES = tuple("abcdefg")
EDGES = ("a b", "a c", "b d", "c e", "f e", "d label", "e label")  # g stands apart.
_SLIP, _NOISE = 0.08, 1.0


def write_table(folder: Path, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Path:
    folder.mkdir(parents=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return folder


def digit_sums(folder: Path) -> dict[str, np.ndarray]:
    """Writes pairs of digits with their sum alone, and its rules. Returns each split's digits."""
    images, values = load_digits(return_X_y=True)
    random, rows, digits = np.random.default_rng(0), [], {}
    for split, (folds, count) in _FOLDS.items():
        pairs = random.choice(
            np.flatnonzero(np.isin(np.arange(len(values)) % 5, folds)), (count, 2)
        )
        rows += [[values[pair].sum(), split, *images[pair].ravel()] for pair in pairs]
        digits[split] = values[pairs]
    write_table(folder, ["label", "split", *PIXELS], rows)
    with (folder / "sums.rules").open("w") as file:
        for total in range(19):
            ways = (f"first::{a} and second::{total - a}" for a in range(10) if 0 <= total - a < 10)
            print(f"{total}: {' or '.join(ways)}", file=file)
    return digits


def digits(scratch: Path, seeds: int, split: str) -> None:
    truth = digit_sums(data := scratch / "digits")[split]
    print("| reader | sums right | digits right | in the better order |\n|---|---|---|---|")
    for name, options in {"`parts=2`": {"parts": 2}, "one MLP on both": {}}.items():
        figures = []
        for seed in range(seeds):
            config = TrainConfig(
                logic=data / "sums.rules", features=PIXELS, options=options, seed=seed
            )
            run = train(data, scratch / "run", config, overwrite=True)
            schema, network = run._record.task, run._network
            rows = read_data_for(data, schema, PIXELS).split(split)
            with torch.no_grad():
                h = network.neck(network.backbone(torch.tensor(rows.features)))
                p, sums = (
                    network.family.encode(h)[0],
                    network.family.uncorrected_logits(h).argmax(1),
                )
            columns = [[schema.concept_index[f"{at}::{n}"] for n in range(10)] for at in PLACES]
            read = p.numpy()[:, columns].argmax(axis=2)
            right = [(each == truth).mean() for each in (read, read[:, ::-1])]
            figures.append([(sums.numpy() == rows.labels).mean(), right[0], max(right)])
        print(f"| {name} | {' | '.join(map(_spread, np.transpose(figures)))} |", flush=True)


def caused(folder: Path, seed: int, rows: int = 6000) -> Path:
    """Writes concepts that follow `EDGES`, each shown by one noisy feature, and that graph."""
    random = np.random.default_rng(seed)

    def mostly(truth: np.ndarray) -> np.ndarray:
        return truth ^ (random.random(rows) < _SLIP)

    a, f, g = random.random((3, rows)) < 0.5
    b, c = mostly(a), mostly(~a)
    d, e = mostly(b), mostly(c | f)
    concepts = np.column_stack([a, b, c, d, e, f, g]).astype(int)
    seen = (concepts + _NOISE * random.standard_normal(concepts.shape)).round(3)
    splits = np.array(["train", "train", "train", "val", "test"])[np.arange(rows) % 5]
    table = [
        [f"class {2 * int(d[row]) + int(e[row])}", splits[row], *concepts[row], *seen[row]]
        for row in range(rows)
    ]
    write_table(folder, ["label", "split", *NODES, *(f"x_{node}" for node in NODES)], table)
    (folder / "graph.txt").write_text("".join(f"{e.replace(' ', ' -> ')}\n" for e in EDGES))
    return folder


def graph(scratch: Path, seeds: int, split: str) -> None:
    folders = [caused(scratch / f"graph-{seed}", seed) for seed in range(seeds)]
    modes, recovered = (Mode.AS_TRAINED, Mode.GUARDED), []
    print("| model | uncorrected | one correction gains, as trained | guarded |\n|---|---|---|---|")
    for name in ("cbm", "causal, given", "causal, learned"):
        figures = []
        for seed, data in enumerate(folders):
            config = TrainConfig(
                family=name.partition(",")[0],
                graph=data / "graph.txt" if "given" in name else None,
                features=tuple(f"x_{node}" for node in NODES),
                seed=seed,
            )
            run = train(data, scratch / "run", config, overwrite=True)
            engine = Engine(export(run, scratch / f"{name[-3:]}-{seed}").path, "cpu")
            rows = encode(engine, EvalSet.clean(reader_for(engine.manifest), data, split, None))
            truth = np.ascontiguousarray(rows.concepts)
            masks = np.eye(len(NODES) + 1, len(NODES), dtype=np.float32)  # The last corrects none.
            right = [
                [
                    answerer(engine, mode)(rows.encodings, mask + 0 * truth, truth).argmax(axis=1)
                    == rows.labels
                    for mask in masks
                ]
                for mode in modes
            ]
            accuracy = np.mean(right, axis=2)
            figures.append([accuracy[0, -1], *(accuracy[:, :-1].mean(axis=1) - accuracy[:, -1])])
            if "learned" in name:
                recovered.append(set(engine.manifest.causes))
        print(f"| {name} | {' | '.join(map(_spread, np.transpose(figures)))} |", flush=True)
    true = {tuple(edge.split()) for edge in EDGES}
    for seed, edges in enumerate(recovered):
        turned = {(effect, cause) for cause, effect in edges} & true
        print(
            f"Seed {seed}: of {len(true)} edges, {len(edges & true)} found and {len(turned)} "
            f"turned round; {len(edges - true) - len(turned)} false."
        )


def _spread(shares: np.ndarray) -> str:
    return f"{100 * shares.mean():.1f} ({100 * shares.min():.1f} to {100 * shares.max():.1f})"


if __name__ == "__main__":
    parts = {"digits": digits, "graph": graph}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="digits, graph or both (the default)")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), arguments.seeds, arguments.split)
