"""The default model on SUPPORT2 as it is, against gradient boosting, and on its sickest patients.

    python -m benchmarks.hospital_table DATA_ROOT [--out reports/support2] [--develop]

`DATA_ROOT` holds the data folder `support2`. `--develop` takes the validation split: only that may
guide a change.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from conceptserve_dataio._datasets._feature_rows import read_feature_rows
from conceptserve_evaluate._answers._answering import Encoded, answerer
from conceptserve_evaluate._measures._curve import Expert
from conceptserve_evaluate._measures._evaluation import labels_along_curve
from conceptserve_export import export
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._bundle._folder import read_manifest
from conceptserve_runtime._decision._engine import Engine
from conceptserve_runtime._decision._guard import SHIFTED_ABOVE, Mode
from conceptserve_studies._compare._measuring import CachedEncoder
from conceptserve_studies._compare._results import area
from conceptserve_train import TrainConfig, train

DIED = "died"
SEEDS = (0, 1, 2)
MODES = (Mode.AS_TRAINED, Mode.GUARDED)
AUC_MARGIN, RISK_MARGIN, AREA_MARGIN = 0.01, 0.05, 1

# By what is measured: the figures, and whether they meet their target.
Findings = dict[str, tuple[str, bool]]


def on_split(data: Path, bundle: Path, split: str, seed: int) -> Findings:
    """The label's AUC beside gradient boosting's, and what the guard does to flagged rows."""
    encoder = CachedEncoder(data)
    model = encoder.load(bundle)
    condition, fitted_on = encoder.eval_set(model, split), encoder.eval_set(model, "train").samples
    encoded, engine = encoder.encode(model, condition), model.engine
    died, nothing = engine.manifest.classes.index(DIED), np.zeros_like(encoded.concepts)

    risk = answerer(engine, Mode.GUARDED)(encoded.encodings, nothing, nothing)[:, died]
    boosted = HistGradientBoostingClassifier(random_state=seed)
    boosted.fit(fitted_on.features, fitted_on.labels == died)
    boosted_risk = boosted.predict_proba(condition.samples.features)[:, 1]
    ours, theirs = (roc_auc_score(encoded.labels == died, p) for p in (risk, boosted_risk))
    auc = f"{ours:.3f}, {theirs:.3f}", ours >= theirs - AUC_MARGIN
    return {"AUC: ours, gradient boosting's": auc} | on_flagged(engine, encoded, seed)


def on_flagged(engine: Engine, encoded: Encoded, seed: int) -> Findings:
    rows = encoded.encodings["shift_score"].ravel() > SHIFTED_ABOVE
    encodings = {name: values[rows] for name, values in encoded.encodings.items()}
    flagged = Encoded(encodings, encoded.labels[rows], encoded.concepts[rows])
    has_died = flagged.labels == engine.manifest.classes.index(DIED)
    found, areas = [], []
    for mode in MODES:
        labels = labels_along_curve(engine, flagged, mode, Expert(), seed)
        is_right = labels == flagged.labels
        found.append(is_right[0, has_died].sum())
        areas.append(100 * area(is_right.mean(axis=1).tolist()))
    return {
        "flagged rows, deaths among them": (f"{rows.sum()}, {has_died.sum()}", True),
        "of those, found uncorrected: as trained, guarded": (
            f"{found[0]}, {found[1]}",
            found[1] >= found[0],
        ),
        "curve area on flagged rows: as trained, guarded": (
            f"{areas[0]:.1f}, {areas[1]:.1f}",
            areas[1] >= areas[0] - AREA_MARGIN,
        ),
    }


def on_very_sick(data: Path, bundle: Path, features: list[str]) -> Findings:
    """One patient; then with a creatinine of 20; then with a bilirubin of 60. A star is a flag."""
    model, findings = ConceptModel(bundle), {}
    names = [*features, *read_manifest(bundle).feature_names]
    rows = read_feature_rows(data / "very-sick.csv", names)
    for name, corrections in (("uncorrected", {}), ("with `shock=yes`", {"shock": True})):
        answers = [model.predict(features=row, corrections=corrections) for row in rows]
        risks = [answer.probabilities[DIED] for answer in answers]
        shown = ", ".join(f"{a.probabilities[DIED]:.2f}{'*' * a.shifted}" for a in answers)
        findings[f"`very-sick.csv`, {name}"] = shown, min(risks) >= risks[0] - RISK_MARGIN
    return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--out", type=Path, default=Path("reports/support2"))
    parser.add_argument("--develop", action="store_true")
    arguments = parser.parse_args()
    data, split = arguments.data_root / "support2", "val" if arguments.develop else "test"
    features = (data / "features.txt").read_text(encoding="utf-8").strip().split(",")

    by_seed = []
    for seed in SEEDS:
        config = TrainConfig(features=tuple(features), seed=seed)
        run = train(data, arguments.out / "runs" / str(seed), config)
        bundle = export(run, arguments.out / "bundles" / str(seed)).path
        by_seed.append(on_split(data, bundle, split, seed) | on_very_sick(data, bundle, features))

    print(f"| | {' | '.join(f'seed {seed}' for seed in SEEDS)} |")
    print(f"|{'---|' * (1 + len(SEEDS))}")
    for name in by_seed[0]:
        cells = (text + ("" if met else " (missed)") for text, met in (f[name] for f in by_seed))
        print(f"| {name} | {' | '.join(cells)} |")
    sys.exit(0 if all(met for findings in by_seed for _, met in findings.values()) else 1)


if __name__ == "__main__":
    main()
