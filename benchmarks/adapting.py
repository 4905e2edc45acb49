"""How far `adapt` gets with a few confirmed cases of a new site, and what it costs at home.

python -m benchmarks.adapting BUNDLE HOME SITE [--cases 30] [--draws 5] [--split test]

BUNDLE was trained on the data folder HOME. Each draw adapts it to some of SITE's rows, with their
labels alone, and measures the rest.
"""

import argparse
import csv
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from conceptserve_dataio import LabelledData
from conceptserve_dataio._datasets import read_data_to_measure
from conceptserve_evaluate._answers import EvalSet, decide, encode, reader_for
from conceptserve_export import adapt
from conceptserve_export._graphs import split_encoder
from conceptserve_runtime._bundle import ENCODER_FILE, read_bundle, read_manifest
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._onnx import cpu_session


def figures(bundle: Path, data: LabelledData, stated: np.ndarray) -> list[float]:
    """The accuracy without and with the `stated` concepts, and the shares referred and missed."""
    engine = Engine(bundle)
    encoded = encode(engine, EvalSet("", data, reader_for(engine.manifest)))
    plain, corrected = (decide(engine, encoded, engine.mode(None), s) for s in (None, stated))
    flags = ~plain.wrong, ~corrected.wrong, plain.referred, plain.wrong & ~plain.referred
    return [100 * float(each.mean()) for each in flags]


def stated_concepts(site: LabelledData, home: LabelledData) -> np.ndarray:
    """The site's own concepts, or else for each row those of a training row of its class."""
    if not np.isnan(site.concepts).all():
        return site.concepts
    random = np.random.default_rng(0)
    return home.concepts[[random.choice(np.flatnonzero(home.labels == y)) for y in site.labels]]


def plain_refit(bundle: Path, site: LabelledData, draws: list[list[np.ndarray]]) -> float:
    """The accuracy at the site of a logistic regression on the backbone's features."""
    session = cpu_session(split_encoder(read_bundle(bundle).files[ENCODER_FILE])[0], 1)
    h = session.run(None, {"image": site.load_inputs(read_manifest(bundle).preprocessing)})[0]
    models = (LogisticRegression(max_iter=1000).fit(h[a], site.labels[a]) for a, _ in draws)
    scores = [
        model.score(h[b], site.labels[b]) for model, (_, b) in zip(models, draws, strict=True)
    ]
    return 100 * float(np.mean(scores))


def write_cases(cases: LabelledData, folder: Path) -> None:
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "label"])
        for path, label in zip(cases.images, cases.labels, strict=True):
            writer.writerow([Path(shutil.copy(path, folder)).name, cases.schema.classes[label]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "home", "site"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--split", default="test", help="Of HOME.")
    options = parser.parse_args()

    manifest = read_manifest(options.bundle)
    whole, site = (read_data_to_measure(f, manifest, None) for f in (options.home, options.site))
    home, stated = whole.split(options.split), stated_concepts(site, whole.split("train"))
    names = ["right", "corrected", "referred", "missed"]

    def show(title: str, row: list[float]) -> None:
        print(f"{title:<16}{''.join(f'{value:>11.2f}' for value in row)}", flush=True)

    print(f"{'':<16}{'at the site':<44}at home")
    print(f"{'':<16}{''.join(f'{name:>11}' for name in [*names, *names, 'seconds'])}")
    at_home = figures(options.bundle, home, home.concepts)
    show("before", figures(options.bundle, site, stated) + at_home)
    rows = []
    orders = (np.random.default_rng(seed).permutation(len(site)) for seed in range(options.draws))
    draws = [np.split(order, [options.cases]) for order in orders]
    show("a plain refit", [plain_refit(options.bundle, site, draws)])
    for draw, (given, rest) in enumerate(draws):
        with tempfile.TemporaryDirectory() as scratch:
            write_cases(site.take(given), cases := Path(scratch, "cases"))
            started = time.monotonic()
            adapted = adapt(options.bundle, cases, Path(scratch, "adapted")).path
            seconds = time.monotonic() - started
            at_site = figures(adapted, site.take(rest), stated[rest])
            rows.append([*at_site, *figures(adapted, home, home.concepts), seconds])
        show(f"draw {draw}", rows[-1])
    show("mean", np.mean(rows, axis=0).tolist())


if __name__ == "__main__":
    main()
