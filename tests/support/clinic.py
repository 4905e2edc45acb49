"""A small table with a model for it that has a threshold and refers, built without torch."""

import csv

import numpy as np

from conceptserve_runtime import ConceptModel, Schema
from conceptserve_runtime._bundle import (
    Bundle,
    FeatureRange,
    Referral,
    Threshold,
    read_bundle,
    write_bundle,
)
from tests.support.bundles import FEATURES, make_bundle

SCHEMA = Schema.from_names(["died", "survived"], ["shock", "coma"])
SITES = ["<b>east</b>"] * 12 + ["west"] * 7 + [""]


def clinic_bundle(folder, quantile=0.4, **changes):
    """Decides "died" for the rows above that quantile of its probability."""
    make_bundle(folder, name="clinic", seed=3, features=FEATURES, schema=SCHEMA)
    model = ConceptModel(folder)
    risks = np.array([model.predict(features=row).probabilities["died"] for row in _features()])
    threshold = float(np.quantile(risks, quantile))
    sureness = np.where(risks >= threshold, risks, 1 - risks)
    limits = {
        "thresholds": (Threshold(label="died", sensitivity=0.9, threshold=threshold),),
        "referral": Referral(max_error=0.2, least_probability=float(np.quantile(sureness, 0.3))),
        "feature_ranges": {
            "age": FeatureRange(lowest=-1, highest=1, refer_below=-2, refer_above=2)
        },
    }
    bundle = read_bundle(folder)
    manifest = bundle.manifest.model_copy(update=limits | changes)
    write_bundle(Bundle.seal(manifest, bundle.files), folder)
    return folder


def clinic_rows(bundle):
    """Patients who die more often where the bundle says so. A third are for training."""
    random, model, rows = np.random.default_rng(1), ConceptModel(bundle), []
    for number, features in enumerate(_features()):
        risk = model.predict(features=features).probabilities["died"]
        rows.append(
            {
                "id": f"{number:05}",
                "label": "died" if random.random() < risk else "survived",
                "split": "test" if number % 3 else "train",
                "site": SITES[number % len(SITES)],
                "shock": int(random.random() < 0.5),
                "coma": int(random.random() < 0.5),
                **features,
            }
        )
    return rows


def write_rows(path, rows, without=()):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        names = [name for name in rows[0] if name not in without]
        writer = csv.DictWriter(file, names, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def features_of(row):
    return {name: row[name] for name in ("age", "weight", "ward")}


def _features():
    numbers = np.random.default_rng(0).normal(size=(300, 2)).round(4).tolist()
    return [
        {"age": age, "weight": weight, "ward": ("north", "south")[at % 2]}
        for at, (age, weight) in enumerate(numbers)
    ]
