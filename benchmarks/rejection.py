"""Whether a model of scikit-learn's digits 4 and 5 refers the other digits. Three seeds.

    python -m benchmarks.rejection [--out reports/rejection]

The label is the parity, and the concepts are "four" and "five". Leakage is how well a classifier
tells the other digits' parity from those two concepts, which should say nothing of it.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from scipy.special import logit
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from conceptserve_export import export
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision import SHIFTED_ABOVE, unpack_state
from conceptserve_train import TrainConfig, train

PIXELS = tuple(f"p{number}" for number in range(64))
COLUMNS = ("accuracy", "4 and 5 accepted", "others rejected", "by the guard alone", "leakage")


def write_data(folder: Path, rows: np.ndarray, digits: np.ndarray) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["label", "split", "four", "five", *PIXELS])
        for at, (row, digit) in enumerate(zip(rows, digits, strict=True)):
            split = ("train", "train", "train", "val", "test")[at % 5]
            writer.writerow([("even", "odd")[digit % 2], split, 5 - digit, digit - 4, *row])
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("reports/rejection"))
    out, (rows, digits) = parser.parse_args().out, load_digits(return_X_y=True)
    known = np.flatnonzero(np.isin(digits, (4, 5)))
    # The defaults were chosen on the other half of them.
    test, others = known[4::5], np.setdiff1d(np.arange(len(digits)), known)[1::2]
    data = write_data(out / "data", rows[known], digits[known])

    def measure(family: str, seed: int) -> list[float]:
        config = TrainConfig(family=family, features=PIXELS, epochs=100, seed=seed)
        run = train(data, out / f"runs/{family}-{seed}", config)
        model = ConceptModel(export(run, out / f"bundles/{family}-{seed}").path)
        familiar, strange = (
            [model.predict(features=dict(zip(PIXELS, row, strict=True))) for row in rows[part]]
            for part in (test, others)
        )
        guard = [unpack_state(each.state).outputs["shift_score"][0] for each in strange]
        scores = logit(np.clip([[*each.concepts.values()] for each in strange], 1e-7, 1 - 1e-7))
        figures = (
            [each.label == "odd" for each in familiar] == digits[test] % 2,
            [not each.shifted for each in familiar],
            [each.shifted for each in strange],
            np.array(guard) > SHIFTED_ABOVE,
            cross_val_score(LogisticRegression(), scores, digits[others] % 2),
        )
        return [float(np.mean(each)) for each in figures]

    print(f"{len(test)} test digits and {len(others)} others: {' | '.join(COLUMNS)}")
    for family in ("glancenet", "cbm"):
        means = np.mean([measure(family, seed) for seed in range(3)], axis=0)
        print(f"{family}: {' | '.join(f'{mean:.1%}' for mean in means)}", flush=True)


if __name__ == "__main__":
    main()
