"""A number, measured concepts, several findings and a grade, each beside its baseline.

    python -m benchmarks.tasks DATA_ROOT [stay measured findings grade] [--out DIR] [--develop]

`DATA_ROOT` holds the data folders `support2` and `breast`. `--develop` leaves the test split alone:
only that may guide a change. Each figure is the mean of three seeds.
"""

import argparse
import csv
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openpyxl
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from conceptserve_dataio import read_data_for
from conceptserve_evaluate import Evaluation, evaluate
from conceptserve_export import export
from conceptserve_export._operating._fitted import f1_threshold
from conceptserve_runtime._bundle import read_manifest
from conceptserve_studies._compare._measuring import CachedEncoder
from conceptserve_train import TrainConfig, train

SEEDS = (0, 1, 2)
MEASURED = ("apache", "physiology_score", "doctor_survival_estimate", "care_intensity")
# A finding with fewer training scans than this cannot be cross-validated for the baseline.
LEAST_SCANS = 5

Figures = dict[str, float]


class Trial:
    """One seed's models, on one split."""

    def __init__(self, root: Path, out: Path, split: str, seed: int) -> None:
        self.root, self.out, self.split, self.seed = root, out, split, seed

    def measure(self, name: str, data: Path, **settings: object) -> tuple[Path, Evaluation]:
        folder, config = self.out / f"{name}-{self.seed}", TrainConfig(seed=self.seed, **settings)
        if not (bundle := folder / "bundle").exists():
            export(train(data, folder / "run", config), bundle)
        return bundle, evaluate(bundle, data, split=self.split)

    def on_support2(self, name: str, task: str) -> tuple[Evaluation, object, object]:
        data = self.root / "support2" / name
        features = (data.parent / "features.txt").read_text(encoding="utf-8").strip().split(",")
        bundle, result = self.measure(name, data, task=task, features=features, measured=MEASURED)
        model = read_manifest(bundle)
        rows = read_data_for(data, model, model.feature_names)
        return result, rows.split("train"), rows.split(self.split)

    def stay(self) -> Figures:
        result, fitted_on, rows = self.on_support2("stay", "number")
        boosted = HistGradientBoostingRegressor(random_state=self.seed)
        boosted.fit(fitted_on.features, fitted_on.labels)
        return {
            "R²": result.r2,
            "gradient boosting": boosted.score(rows.features, rows.labels),
            "corrected": result.corrected["r2"],
            "coverage": result.coverage,
            "corrected coverage": result.corrected["coverage"],
        }

    def measured(self) -> Figures:
        result, fitted_on, rows = self.on_support2("graded", "class")
        boosted = HistGradientBoostingClassifier(random_state=self.seed)
        risks = boosted.fit(fitted_on.features, fitted_on.labels).predict_proba(rows.features)
        return {
            "AUC": result.task_auc,
            "gradient boosting": metrics.roc_auc_score(rows.labels, risks[:, 1]),
            "corrected": result.corrected["task_auc"],
        }

    def findings(self) -> Figures:
        data = self.breast("Interpretation")
        bundle, result = self.measure("findings", data, task="multi-label", freeze_backbone=True)
        encoder = CachedEncoder(data)
        model = encoder.load(bundle)
        sets = [encoder.eval_set(model, split) for split in ("train", "val", self.split)]
        features = [encoder.features(model, each).numpy() for each in sets]
        labels, probs, called = [each.samples.labels for each in sets], [], []
        for column in range(labels[0].shape[1]):
            method = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
            strengths = {"logisticregression__C": np.logspace(-4, 1, 6)}
            search = GridSearchCV(method, strengths, scoring="neg_log_loss")
            search.fit(features[0], labels[0][:, column])
            val, own = (search.predict_proba(rows)[:, 1] for rows in features[1:])
            probs.append(own)
            called.append(own >= f1_threshold(labels[1][:, column], val))  # As ours is chosen.
        truth, probs, called = labels[2], np.transpose(probs), np.transpose(called)
        occurs = truth.any(axis=0)
        return {
            "F1": result.f1,
            "its 95% low": result.intervals["f1"][0],
            "its 95% high": result.intervals["f1"][1],
            "regressions' F1": metrics.f1_score(
                truth, called, average="macro", zero_division=np.nan
            ),
            "at 0.5": metrics.f1_score(truth, probs >= 0.5, average="macro", zero_division=np.nan),
            "corrected F1": result.corrected["f1"],
            "AUC": result.task_auc,
            "regressions' AUC": metrics.roc_auc_score(truth[:, occurs], probs[:, occurs]),
            "corrected AUC": result.corrected["task_auc"],
        }

    def grade(self) -> Figures:
        data, figures = self.breast("BIRADS"), {}
        for task in ("grade", "class"):
            _, result = self.measure(f"birads-{task}", data, task=task, freeze_backbone=True)
            counts, grades = np.ravel(result.confusion), len(result.confusion)
            pairs = np.divmod(np.repeat(np.arange(len(counts)), counts), grades)
            figures[f"kappa as a {task}"] = metrics.cohen_kappa_score(
                *pairs, labels=np.arange(grades), weights="quadratic"
            )
            figures |= {"corrected": result.corrected["kappa"]} if task == "grade" else {}
        return figures

    def breast(self, column: str) -> Path:
        """Writes the breast scans as a data folder whose label is that column of the sheet."""
        source, folder = self.root / "breast", self.out / column
        header, *cells = openpyxl.load_workbook(source / "clinical.xlsx").active.values
        sheet = {Path(row[1]).stem: str(row[header.index(column)]).split("&") for row in cells}
        with (source / "labels.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        trained = (sheet[Path(row["image"]).stem] for row in rows if row["split"] == "train")
        counts = Counter(name for names in trained for name in names)
        for row in rows:
            kept = [name for name in sheet[Path(row["image"]).stem] if counts[name] >= LEAST_SCANS]
            row.update(label="&".join(kept) or "none", image=(source / row["image"]).resolve())
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "labels.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return folder


TARGETS: dict[str, Callable[[Figures], bool]] = {
    "stay": lambda f: (
        f["corrected"] > f["R²"] >= f["gradient boosting"] - 0.03 and 0.87 <= f["coverage"] <= 0.93
    ),
    "measured": lambda f: f["corrected"] - 0.03 >= f["AUC"] >= f["gradient boosting"] - 0.01,
    "findings": lambda f: f["F1"] >= max(f["regressions' F1"], f["at 0.5"]),
    "grade": lambda f: f["kappa as a grade"] >= f["kappa as a class"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("parts", nargs="*", default=list(TARGETS))
    parser.add_argument("--out", type=Path, default=Path("reports/tasks"))
    parser.add_argument("--develop", action="store_true")
    arguments = parser.parse_args()
    split, missed = "val" if arguments.develop else "test", False
    trials = [Trial(arguments.data_root, arguments.out, split, seed) for seed in SEEDS]
    for part in arguments.parts:
        by_seed = [getattr(trial, part)() for trial in trials]
        means = {name: float(np.mean([each[name] for each in by_seed])) for name in by_seed[0]}
        print(f"{part}: {'met' if TARGETS[part](means) else 'MISSED'}")
        for name, mean in means.items():
            print(f"  {name:<20}{mean:.3f}  ({', '.join(f'{f[name]:.3f}' for f in by_seed)})")
        missed |= not TARGETS[part](means)
    sys.exit(missed)


if __name__ == "__main__":
    main()
