"""How long the default training takes this source, over what it takes an earlier commit.

    python -m benchmarks.training_time DATA --work FOLDER

Each is the whole command, on every core and with an empty cache. It exits with 1 unless today's run
reaches 99% on the validation split in 0.6 of the time. The runs stay in FOLDER, for
`benchmarks.student`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.release_cost import importing_from
from conceptserve_train import TrainConfig, load_run
from conceptserve_train._backbones import named_backbone
from tests.support.releases import RELEASED, unpack_commit
from tests.support.tools import ROOT

MOST_SHARE, LEAST_ACCURACY = 0.6, 0.99


def command_of(tree: Path, *arguments: object) -> float:
    """Runs the command of the source in `tree`, and returns its seconds."""
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | importing_from(tree) | {"CONCEPTSERVE_CACHE": cache}
        command = [sys.executable, "-m", "conceptserve_cli", *map(str, arguments)]
        started = time.monotonic()
        subprocess.run(command, env=variables, stdout=sys.stderr, check=True)
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--commit", default=RELEASED, help="what to compare with")
    options = parser.parse_args()
    named_backbone(TrainConfig(), with_weights=True)  # So that neither pays for the download.
    trees = {"now": ROOT, "released": unpack_commit(options.commit, options.work / "source")}
    runs = {name: options.work / "runs" / name for name in trees}
    seconds = {
        name: command_of(tree, "train", options.data, "--out", runs[name], "--overwrite")
        for name, tree in trees.items()
    }
    figures = {name: load_run(run).metrics["validation"] for name, run in runs.items()}
    print("| | seconds | validation accuracy | concept AUC |\n|---|---|---|---|")
    for name, each in figures.items():
        accuracy, auc = each["task_accuracy"], each["concept_auc"]
        print(f"| {name} | {seconds[name]:.0f} | {accuracy:.2%} | {auc:.3f} |")
    share = seconds["now"] / seconds["released"]
    print(f"\nTraining takes {share:.2f} of the time of {options.commit}.")
    if share > MOST_SHARE or figures["now"]["task_accuracy"] < LEAST_ACCURACY:
        sys.exit(f"The target is {LEAST_ACCURACY:.0%} in {MOST_SHARE} of the time.")


if __name__ == "__main__":
    main()
