"""A student beside its teacher and the released model: how right it is, and how fast it is served.

    python -m benchmarks.training_time DATA --work FOLDER
    python -m benchmarks.student DATA --work FOLDER

The first leaves the teacher's run and the released commit's in FOLDER. This distils and exports
what FOLDER still lacks. The released bundle is exported and served by the released commit. Every
peer serves the student's graphs, and the teacher's.
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.peers.graphs import Graphs
from benchmarks.release_cost import from_source
from benchmarks.serving import report, servers, trials
from benchmarks.serving.report import AT_LEAST, AT_MOST, PEERS
from benchmarks.serving.rounds import run_rounds
from benchmarks.serving.workloads import Workloads
from benchmarks.training_time import command_of
from conceptserve_evaluate import Evaluation, evaluate
from conceptserve_runtime._bundle import read_manifest
from tests.support.tools import ROOT

_SHIFT, _SHIFTED_SAMPLES = "salt-pepper", 1000
_STUDENT = ("rate", "Predict: student, conceptserve, 16")
_SPEED_TARGETS = [
    ("The student against the released bundle", _STUDENT,
     ("rate", "Predict: released, conceptserve, 16"), AT_LEAST, 2),
    ("The student against the best peer on the teacher's graphs", _STUDENT,
     ("rate", *(f"Predict: teacher, {peer}, 16" for peer in PEERS)), AT_LEAST, 2),
    ("The student against the best peer on the same graphs", _STUDENT,
     ("rate", *(f"Predict: student, {peer}, 16" for peer in PEERS)), AT_LEAST, 1),
    *((f"The {name} with four callers, against the bare loop",
       ("rate", f"Predict: {name}, conceptserve, 4"),
       ("rate", f"Predict: {name}, bare loop, batch 4"), AT_LEAST, 0.95)
      for name in ("teacher", "student")),
]  # fmt: skip


def bundles_in(work: Path, data: Path) -> dict[str, Path]:
    runs = {"released": "released", "teacher": "now", "student": "student"}
    runs = {name: work / "runs" / run for name, run in runs.items()}
    if not runs["released"].exists():
        sys.exit(f"Run `python -m benchmarks.training_time {data} --work {work}` first.")
    command_of(ROOT, "train", data, "--teacher", runs["teacher"], "--out", runs["student"])
    bundles = {name: work / "bundles" / name for name in runs}
    for name, bundle in bundles.items():
        tree, precision = (work / "source", "int8") if name == "released" else (ROOT, "auto")
        if not bundle.exists():
            command_of(tree, "export", runs[name], "--out", bundle, "--precision", precision)
    return bundles


def print_accuracy(bundles: dict[str, Path], data: Path) -> dict[str, Evaluation]:
    print("| test split | precision | accuracy | concept AUC | all corrected |", end="")
    print(" noise: flagged | noise: all corrected |", "|---" * 7 + "|", sep="\n")
    results = {}
    for name, bundle in bundles.items():
        results[name] = clean = evaluate(bundle, data)
        noisy = evaluate(bundle, data, shift=_SHIFT, limit=_SHIFTED_SAMPLES)
        print(
            f"| {name} | {read_manifest(bundle).precision} | {clean.task_accuracy:.2%} "
            f"| {clean.concept_auc:.3f} | {clean.curve[-1].accuracy:.2%} "
            f"| {noisy.flagged:.0%} | {noisy.curve[-1].accuracy:.1%} |"
        )
    return results


def rows_of(
    name: str, bundle: Path, files: list[bytes], source: Path, stack: ExitStack
) -> dict[str, Callable]:
    """Starts the bundle's servers. Its `source` serves it; the peers only get today's bundles."""
    load, classes = Workloads(bundle, files), len(read_manifest(bundle).classes)
    launches = {"conceptserve": partial(from_source, source)}
    workloads = {f"conceptserve, {callers}": load.conceptserve("predict") for callers in (4, 16)}
    rows = {}
    if source == ROOT:
        launches |= servers.OF_PEERS
        for peer in PEERS:
            owner, batched, _ = peer.partition(", ")
            workloads[f"{peer}, 16"] = getattr(load, owner.lower())(
                "predict_batched" if batched else "predict"
            )
        rows["bare loop, batch 4"] = partial(
            trials.in_process, Graphs(str(bundle)).predict, files, 4
        )
    for owner, launch in launches.items():
        try:
            with trials.on_core(trials.SERVER_CORE):
                server = stack.enter_context(servers.running(launch, bundle))
        except servers.UnavailableError as error:
            print(f"{owner} is left out. {error}\n")
            continue
        for row, workload in workloads.items():
            if row.startswith(owner):
                # Only the classes: the others do not make an exclusive group add up to 1.
                checked = replace(workload, expected=workload.expected[:, :classes])
                rows[row] = partial(trials.served, server, checked, int(row.split()[-1]))
    return {f"Predict: {name}, {row}": trial for row, trial in rows.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    bundles = bundles_in(options.work, options.data)
    measured = print_accuracy(bundles, options.data)
    files = [path.read_bytes() for path in sorted(options.data.glob("images/*.jpg"))[::50]]
    with ExitStack() as stack:
        rows = {}
        for name, bundle in bundles.items():
            source = options.work.resolve() / "source" if name == "released" else ROOT
            rows |= rows_of(name, bundle, files, source, stack)
        results = run_rounds(rows, options.rounds, 0.4)
    student, released = measured["student"], measured["released"]
    lost = 100 * (released.concept_auc - student.concept_auc)
    targets = [
        ("The student's test accuracy, %", [100 * student.task_accuracy], AT_LEAST, 98.8),
        ("Points of concept AUC that it loses", [lost], AT_MOST, 1),
        *report.ratios(results, _SPEED_TARGETS),
    ]
    print("", report.contenders(results), "", report.verdicts(targets), sep="\n")


if __name__ == "__main__":
    main()
