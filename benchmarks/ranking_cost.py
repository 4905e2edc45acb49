"""A reply that ranks 112 concepts for 200 classes, against a plain Intervene, end to end.

    python -m benchmarks.ranking_cost [--bundle BUNDLE]

The model is a MixCEM trained for one epoch on noise, with every concept a group of its own, which
gives the most candidates. One caller on loopback takes each kind of request in turn.
Other work on the machine adds to both sides, which flatters the median; the quickest tenth is
nearer to what an idle machine gives.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np

from conceptserve import Client
from conceptserve_cli._demo._server import child_server

CONCEPTS, CLASSES, ROWS = 112, 200, 2000
FEATURES = tuple(f"x{index}" for index in range(16))
POLICIES = ("random", "ucp", "cctp", "ectp", "coop")


def build(bundle: Path) -> None:
    from conceptserve_export import export
    from conceptserve_train import TrainConfig, train

    random = np.random.default_rng(0)
    of_class = random.integers(0, 2, (CLASSES, CONCEPTS))
    with tempfile.TemporaryDirectory() as scratch:
        with (Path(scratch) / "labels.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["label", *FEATURES, *(f"c{index}" for index in range(CONCEPTS))])
            for label in np.arange(ROWS) % CLASSES:
                table.writerow(
                    [f"class {label}", *random.normal(size=len(FEATURES)), *of_class[label]]
                )
        config = TrainConfig(features=FEATURES, epochs=1, batch_size=256)
        export(train(scratch, Path(scratch) / "run", config), bundle)


def measure(client: Client, rounds: int) -> None:
    first = client.predict(features=dict.fromkeys(FEATURES, 0.5))
    corrections = {"c0": True, "c1": False, "c2": True}
    print(f"{rounds} calls each.\n\n| mode | percentile | plain | {' | '.join(POLICIES)} |")
    print("|---" * (3 + len(POLICIES)) + "|")
    for mode in ("guarded", "as-trained"):
        seconds: dict[str | None, list[float]] = {policy: [] for policy in (None, *POLICIES)}
        for _ in range(rounds):
            for policy, times in seconds.items():
                started = time.perf_counter()
                client.intervene(first, corrections, mode=mode, suggest=policy)
                times.append(time.perf_counter() - started)
        for percentile in (10, 50):
            plain, *ranked = np.percentile(list(seconds.values()), percentile, axis=1)
            ratios = " | ".join(f"{each / plain:.1f}x" for each in ranked)
            print(f"| {mode} | {percentile} | {plain * 1000:.2f} ms | {ratios} |")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times a ranking against a plain Intervene.")
    parser.add_argument("--bundle", type=Path, help="keep the model here, or use the one there")
    parser.add_argument("--rounds", type=int, default=300)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle = arguments.bundle or Path(scratch) / "bundle"
        if not bundle.exists():
            build(bundle)
        with child_server(bundle) as address, Client(address) as client:
            measure(client, arguments.rounds)


if __name__ == "__main__":
    main()
