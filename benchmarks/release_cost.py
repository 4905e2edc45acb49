"""What a call costs this source, over what it costs an earlier commit's. Exits with 1 above 1.03.

Both servers stay up on one core, and take short turns in shuffled order. A new process can be a few
percent faster or slower for its whole life, so the pair is started several times.
"""

import argparse
import os
import random
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.serving import servers, trials
from benchmarks.serving.model import export_bundle, photographs, random_network
from benchmarks.serving.workloads import Workloads
from conceptserve_runtime._bundle import MANIFEST_FILE, read_manifest
from tests.support.releases import RELEASED, unpack_commit
from tests.support.tools import ROOT

LIMIT = 1.03


def from_source(tree: Path, bundle: Path, folder: Path, ports: list[int]) -> servers.Launch:
    command, _ = servers.conceptserve(bundle, folder, ports)
    paths = [str(package.parent) for package in tree.glob("*/conceptserve*") if package.is_dir()]
    return command, {"PYTHONPATH": os.pathsep.join(paths)}


def as_format_1(bundle: Path) -> None:
    """Drops the fields of later formats, so that every release serves the same files."""
    manifest = read_manifest(bundle).model_copy(update={"format_version": 1})
    later = {"requires": True, "allow_missing": True, "flagged_reliability": True}
    later["preprocessing"] = {"edition", "sample_ranges"}
    (bundle / MANIFEST_FILE).write_text(manifest.model_dump_json(exclude=later))


def measure(bundle: Path, earlier: Path, starts: int, rounds: int) -> dict[str, np.ndarray]:
    """For each row, [rounds, 2]: the CPU milliseconds of a call, then and now."""
    load = Workloads(bundle, photographs())
    correct = partial(load.conceptserve, "intervene")
    # The workload, the requests in flight, and how many make one turn.
    rows = {
        "Predict, 1": (load.conceptserve("predict", "guarded"), 1, 8),
        "Predict, 16": (load.conceptserve("predict", "guarded"), 16, 16),
        "Intervene, as trained, 1": (correct(), 1, 128),
        "Intervene, guarded, 1": (correct("guarded"), 1, 128),
        "Intervene, guarded, 16": (correct("guarded"), 16, 128),
        "Intervene, guarded, stream, 16": (correct("guarded", streamed=True), 16, 256),
    }
    costs, order = defaultdict(list), random.Random(0)
    for _ in range(starts):
        with ExitStack() as stack:
            with trials.on_core(trials.SERVER_CORE):
                launches = [partial(from_source, tree) for tree in (earlier, ROOT)]
                pair = [stack.enter_context(servers.running(each, bundle)) for each in launches]
            for number in range(1 + rounds):
                for name, (workload, in_flight, count) in rows.items():
                    turn = partial(trials.served, workload=workload, in_flight=in_flight)
                    cost = {s: turn(s, count=count).cpu_ms for s in order.sample(pair, 2)}
                    costs[name] += [[cost[each] for each in pair]] * bool(number)
    return {name: np.array(each) for name, each in costs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASED, help="what to compare with")
    parser.add_argument("--bundle", type=Path, help="keep the model here, or use the one there")
    parser.add_argument("--starts", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=10, help="for each start")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle = options.bundle or Path(scratch) / "bundle"
        if not bundle.exists():
            export_bundle(random_network(), "int8", bundle)
            as_format_1(bundle)
        earlier = unpack_commit(options.commit, Path(scratch) / "earlier")
        costs = measure(bundle, earlier, options.starts, options.rounds)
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
