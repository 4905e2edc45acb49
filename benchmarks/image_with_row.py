"""A scan together with the patient's age, against either alone, on BrEaST.

    python -m benchmarks.image_with_row DATA [--work FOLDER] [--frozen] [--seeds 1] [--develop]

DATA has `labels.csv`, and the ages in `clinical.xlsx`. `--develop` takes the validation split: only
that may guide a change.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from conceptserve_evaluate._answers import EvalSet, answerer, encode, reader_for
from conceptserve_export import export
from conceptserve_runtime._decision import Engine, Mode
from conceptserve_train import TrainConfig, train

MODELS = {
    "image and age": {"input": "image", "features": ("age",)},
    "image": {"ignore": ("age",)},
    "age": {"features": ("age",), "ignore": ("image",), "freeze_backbone": False},
}
_RESAMPLES = 2000


def with_ages(source: Path, folder: Path) -> Path:
    """Writes the labels with a column `age`, which is empty where the sheet has no number."""
    table, sheet = pd.read_csv(source / "labels.csv"), pd.read_excel(source / "clinical.xlsx")
    cases = (Path(name).stem for name in sheet.Image_filename)
    ages = dict(zip(cases, pd.to_numeric(sheet.Age, errors="coerce"), strict=True))
    table["age"] = [ages[Path(path).stem] for path in table.image]
    table["image"] = [source.resolve() / path for path in table.image]
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def risks(bundle: Path, data: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Each case's probability of being malignant, and whether it is."""
    engine = Engine(bundle, "cpu")
    encoded = encode(engine, EvalSet.clean(reader_for(engine.manifest), data, split, None))
    nothing, at = np.zeros_like(encoded.concepts), engine.manifest.classes.index("malignant")
    probabilities = answerer(engine, Mode.GUARDED)(encoded.encodings, nothing, nothing)
    return probabilities[:, at], encoded.labels == at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/breast"))
    parser.add_argument("--frozen", action="store_true")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    split = "val" if options.develop else "test"
    data, scores = with_ages(options.data, options.work / "data"), {name: [] for name in MODELS}

    for name, settings in MODELS.items():
        for seed in range(options.seeds):
            config = TrainConfig(**{"seed": seed, "freeze_backbone": options.frozen, **settings})
            folder = f"{name.replace(' ', '-')}{'-frozen' * config.freeze_backbone}-{seed}"
            run = train(data, options.work / "runs" / folder, config)
            risk, truth = risks(export(run, options.work / "bundles" / folder).path, data, split)
            scores[name].append(risk)

    def auc(name: str, rows: np.ndarray) -> float:
        return np.mean([roc_auc_score(truth[rows], risk[rows]) for risk in scores[name]])

    draws = np.random.default_rng(0).integers(len(truth), size=(_RESAMPLES, len(truth)))
    drawn = {name: np.array([auc(name, rows) for rows in draws]) for name in MODELS}
    print(f"The label's AUC on {len(truth)} {split} cases, with 95% bootstrap intervals:")
    for name, values in drawn.items():
        low, high = np.quantile(values, (0.025, 0.975))
        least, most = np.quantile(drawn["image and age"] - values, (0.025, 0.975))
        gain = f"   both gain {least:+.3f} to {most:+.3f}" if most or least else ""
        print(f"  {name:<16}{auc(name, np.arange(len(truth))):.3f} ({low:.3f} to {high:.3f}){gain}")


if __name__ == "__main__":
    main()
