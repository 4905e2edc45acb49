"""What a call costs this source, over what it costs an earlier commit's. Exits with 1 above 1.03.

Both servers stay up on one core, and take short turns in shuffled order. A new process can be a few
percent faster or slower for its whole life, so the pair is started several times.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.serving import servers, trials
from benchmarks.serving.model import photographs
from benchmarks.serving.workloads import Workloads
from tests.support.releases import RELEASED, unpack_commit
from tests.support.tools import ROOT

LIMIT = 1.03


def importing_from(tree: Path) -> dict[str, str]:
    folders = [package.parent for package in tree.glob("*/conceptserve*") if package.is_dir()]
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def from_source(tree: Path, bundle: Path, folder: Path, ports: list[int]) -> servers.Launch:
    return servers.conceptserve(bundle, folder, ports)[0], importing_from(tree)


def export_with(tree: Path, bundle: Path) -> None:
    """Has the earlier commit export `make bench`'s model, since only then can both serve it."""
    program = (
        "import pathlib, sys; from benchmarks.serving import model; "
        "model.export_bundle(model.random_network(), 'int8', pathlib.Path(sys.argv[1]))"
    )
    command = [sys.executable, "-c", program, bundle.resolve()]
    subprocess.run(command, cwd=tree, env=os.environ | importing_from(tree), check=True)


def measure(bundle: Path, earlier: Path, options: argparse.Namespace) -> dict[str, np.ndarray]:
    """For each row, [rounds, 2]: the CPU milliseconds of a call, then and now."""
    load = Workloads(bundle, photographs())
    correct = partial(load.conceptserve, "intervene")
    # The workload, the requests in flight, and how many make one turn.
    rows = {
        "Predict, 1": (load.conceptserve("predict", "guarded"), 1, 8),
        "Predict, 16": (load.conceptserve("predict", "guarded"), 16, 16),
        "Intervene, as trained, 1": (correct(), 1, 64),
        "Intervene, guarded, 1": (correct("guarded"), 1, 64),
        "Intervene, guarded, 16": (correct("guarded"), 16, 64),
        "Intervene, guarded, stream, 16": (correct("guarded", streamed=True), 16, 128),
    }
    rows = {name: row for name, row in rows.items() if re.search(options.only, name)}
    costs, order = defaultdict(list), random.Random(0)
    for _ in range(options.starts):
        with ExitStack() as stack:
            with trials.on_core(trials.SERVER_CORE):
                launches = [partial(from_source, tree) for tree in (earlier, ROOT)]
                pair = [stack.enter_context(servers.running(each, bundle)) for each in launches]
            for number in range(1 + options.rounds):
                for name, (workload, in_flight, count) in rows.items():
                    # The guard's arithmetic differs between releases, so only today's is checked.
                    unchecked = replace(workload, expected=workload.expected[:, :0])
                    turns = order.sample(list(zip(pair, (unchecked, workload), strict=True)), 2)
                    cost = {s: trials.served(s, w, in_flight, count=count).cpu_ms for s, w in turns}
                    costs[name] += [[cost[each] for each in pair]] * bool(number)
    return {name: np.array(each) for name, each in costs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASED, help="what to compare with")
    parser.add_argument("--bundle", type=Path, help="keep the model here, or use the one there")
    parser.add_argument("--starts", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=25, help="for each start")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle = options.bundle or Path(scratch) / "bundle"
        earlier = unpack_commit(options.commit, Path(scratch) / "earlier")
        if not bundle.exists():
            export_with(earlier, bundle)
        costs = measure(bundle, earlier, options)
    print(f"| | CPU ms, {options.commit} | CPU ms, now | ratio (quartiles) |\n|---|---|---|---|")
    over = []
    for name, pairs in costs.items():
        then, now = np.median(pairs, axis=0)
        low, ratio, high = np.percentile(pairs[:, 1] / pairs[:, 0], (25, 50, 75))
        print(f"| {name} | {then:.3g} | {now:.3g} | {ratio:.3f} ({low:.2f} to {high:.2f}) |")
        over += [name] * int(ratio > LIMIT)
    if over:
        sys.exit(f"Above {LIMIT}: {'; '.join(over)}")


if __name__ == "__main__":
    main()
