"""The default signal model on LUDB's ECGs, against MiniRocket with a linear model.

    pip install aeon
    python -m benchmarks.signals DATA [--work FOLDER] [--seeds 3] [--develop]

`--develop` takes the validation split: only that may guide a change.
"""

import argparse
from pathlib import Path

import numpy as np
from aeon.transformations.collection.convolution_based import MiniRocket
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from conceptserve_evaluate._answers import EvalSet, encode, reader_for
from conceptserve_evaluate._measures._metrics import concept_aucs
from conceptserve_export import export
from conceptserve_runtime._decision import Engine
from conceptserve_train import TrainConfig, train


def minirocket(engine: Engine, fitted_on: EvalSet, tested: EvalSet, seed: int) -> np.ndarray:
    """Each concept's scores, from a ridge classifier as in the MiniRocket paper."""
    signals, others = (each.samples.load_inputs(engine.input) for each in (fitted_on, tested))
    rocket = MiniRocket(random_state=seed).fit(signals)
    features, unseen = rocket.transform(signals), rocket.transform(others)
    linear = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 6, 19)))
    scores = [
        linear.fit(features[~np.isnan(truth)], truth[~np.isnan(truth)]).decision_function(unseen)
        for truth in fitted_on.samples.concepts.T
    ]
    return np.stack(scores, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/ecg"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    split, aucs = "val" if options.develop else "test", []

    for seed in range(options.seeds):
        run = train(options.data, options.work / "runs" / str(seed), TrainConfig(seed=seed))
        engine = Engine(export(run, options.work / "bundles" / f"ecg-{seed}").path, "cpu")
        read = reader_for(engine.manifest)
        fitted_on, tested = (EvalSet.clean(read, options.data, s, None) for s in ("train", split))
        ours = encode(engine, tested).encodings["concept_probs"]
        both = ours, minirocket(engine, fitted_on, tested, seed)
        aucs.append([concept_aucs(tested.samples.concepts, p) for p in both])

    means = np.mean(aucs, axis=0)
    print(f"{f'AUC on {len(ours)} {split} recordings':<32}{'ours':>8}{'MiniRocket':>12}")
    for name, (own, other) in zip(engine.manifest.concepts, means.T, strict=True):
        print(f"{name:<32}{own:>8.3f}{other:>12.3f}")
    for seed, (own, other) in enumerate(np.mean(aucs, axis=2)):
        print(f"{f'mean, seed {seed}':<32}{own:>8.3f}{other:>12.3f}")
    print(f"{'mean':<32}{means[0].mean():>8.3f}{means[1].mean():>12.3f}")


if __name__ == "__main__":
    main()
