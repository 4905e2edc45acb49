"""A text model on CEBaB, as a class and as a grade, against TF-IDF with logistic regression.

    python -m benchmarks.texts DATA [--work FOLDER] [--frozen] [--seed 0] [--develop]

`--develop` takes the validation split: only that may guide a change.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score
from sklearn.pipeline import make_pipeline

from conceptserve_dataio import LabelledData, read_data
from conceptserve_evaluate._answers import EvalSet, answerer, encode, reader_for
from conceptserve_export import export
from conceptserve_runtime._decision import Engine, Mode
from conceptserve_train import TrainConfig, train


def tf_idf(data: LabelledData, split: str) -> np.ndarray:
    """The labels that it gives, with the n-grams and the penalty that do best on validation."""
    fitted_on, val = data.split("train"), data.split("val")
    models = [
        make_pipeline(
            TfidfVectorizer(ngram_range=(1, longest), sublinear_tf=True),
            LogisticRegression(C=strength, max_iter=2000),
        ).fit(fitted_on.texts, fitted_on.labels)
        for longest, strength in product((1, 2), (1, 3, 10, 30, 100))
    ]
    best = max(models, key=lambda model: model.score(val.texts, val.labels))
    return best.predict(data.split(split).texts)


def answers(bundle: Path, data: Path, split: str) -> dict[str, np.ndarray]:
    """The labels that a bundle gives: uncorrected, and with every known concept corrected."""
    engine = Engine(bundle, "cpu")
    encoded = encode(engine, EvalSet.clean(reader_for(engine.manifest), data, split, None))
    known = np.ascontiguousarray(~np.isnan(encoded.concepts), np.float32)
    values = np.ascontiguousarray(np.nan_to_num(encoded.concepts))
    ways = {
        "uncorrected": (Mode.GUARDED, 0 * known),
        "corrected": (Mode.GUARDED, known),
        "corrected, as trained": (Mode.AS_TRAINED, known),
    }
    return {
        name: engine.task.labels(answerer(engine, mode)(encoded.encodings, mask, values * mask))
        for name, (mode, mask) in ways.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/cebab"))
    parser.add_argument("--frozen", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    split, data = "val" if options.develop else "test", read_data(options.data)
    truth = data.split(split).labels

    def show(name: str, labels: np.ndarray) -> None:
        accuracy = np.mean(labels == truth)
        error = 1.96 * np.sqrt(accuracy * (1 - accuracy) / len(truth))
        kappa = cohen_kappa_score(truth, labels, weights="quadratic")
        print(f"{name:<36}accuracy {accuracy:.1%} +- {error:.1%}   kappa {kappa:.3f}", flush=True)

    print(f"On {len(truth)} {split} reviews:")
    show("TF-IDF, logistic regression", tf_idf(data, split))
    for task in ("class", "grade"):
        name = f"{task}-{'frozen' if options.frozen else 'tuned'}-{options.seed}"
        config = TrainConfig(task=task, freeze_backbone=options.frozen, seed=options.seed)
        run = train(options.data, options.work / "runs" / name, config)
        bundle = export(run, options.work / "bundles" / name).path
        for way, labels in answers(bundle, options.data, split).items():
            show(f"{task}, {way}", labels)


if __name__ == "__main__":
    main()
