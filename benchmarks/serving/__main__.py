"""The server beside Triton, mosec and MLServer, two floors and eager PyTorch: `make bench`.

Every contender gets the same core, and the load another. A round runs each once, in shuffled order.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.peers.graphs import Graphs
from benchmarks.serving import model, report, servers, trials
from benchmarks.serving.eager import Eager
from benchmarks.serving.rounds import run_rounds
from benchmarks.serving.workloads import Workloads

_LAUNCHES = {"conceptserve": servers.conceptserve, "Empty": servers.empty, **servers.OF_PEERS}


def served_rows(load: Workloads) -> dict[str, object]:
    """A name holds its server's, and ends with the number of requests in flight."""
    ours = partial(load.conceptserve, "intervene")
    return {
        "Predict: conceptserve, 1": load.conceptserve("predict"),
        "Predict: conceptserve, 4": load.conceptserve("predict"),
        "Predict: conceptserve, 16": load.conceptserve("predict"),
        "Predict: Triton, 16": load.triton("predict"),
        "Predict: Triton, batched, 16": load.triton("predict_batched"),
        "Predict: mosec, 16": load.mosec("predict"),
        "Predict: mosec, batched, 16": load.mosec("predict_batched"),
        "Predict: MLServer, 16": load.mlserver("predict"),
        "Empty gRPC call, 1": load.empty(),
        "Empty gRPC call plus the head, 1": load.head_alone(),
        "Intervene: conceptserve, 1": ours(),
        "Intervene: conceptserve, guarded, 1": ours("guarded"),
        "Intervene: Triton, 1": load.triton("intervene"),
        "Intervene: Triton, batched, 1": load.triton("intervene_batched"),
        "Intervene: mosec, 1": load.mosec("intervene"),
        "Intervene: MLServer, 1": load.mlserver("intervene"),
        "Empty gRPC call, 16": load.empty(),
        "Empty gRPC stream, 16": load.empty(streamed=True),
        "Intervene: conceptserve, 16": ours(),
        "Intervene: conceptserve, stream, 16": load.together(),
        "Intervene: conceptserve, guarded, stream, 16": load.together("guarded"),
        "Intervene: conceptserve, stream, a message each, 16": ours(streamed=True),
        "Intervene: Triton, batched, 16": load.triton("intervene_batched"),
        "Intervene: Triton, batched, stream, 16": load.triton("intervene_batched", streamed=True),
        "Intervene: Triton, stacked by the caller, 16": load.triton_stacked(),
        "Intervene: mosec, batched, 16": load.mosec("intervene_batched"),
        "Intervene: MLServer, 16": load.mlserver("intervene"),
    }


def local_rows(bundle: Path, load: Workloads, files: list[bytes]) -> dict[str, Callable]:
    graphs = Graphs(str(bundle))
    eager = Eager(model.random_network(), graphs.decode)
    # PyTorch computes in fp32, and the bundle in int8.
    for answer, kind, tolerance in (
        (graphs.predict, "predict", 1e-4),
        (eager.predict, "predict", 0.05),
        (eager.correct, "intervene", 0.05),
    ):
        expected = load.expected(kind)[:2]
        np.testing.assert_allclose(
            answer(files[:2])[:, : expected.shape[1]], expected, 0, tolerance
        )
    loops = {f"Predict: bare loop, batch {size}": (graphs.predict, size) for size in (1, 4, 8)}
    loops |= {f"Predict: PyTorch, batch {size}": (eager.predict, size) for size in (1, 4, 16)}
    loops["Correction: PyTorch, whole model"] = (eager.correct, 1)
    return {name: partial(trials.in_process, f, files, size) for name, (f, size) in loops.items()}


def measure(bundle: Path, options: argparse.Namespace) -> None:
    files = model.photographs()
    load = Workloads(bundle, files)
    rows, remote = local_rows(bundle, load, files), served_rows(load)
    with ExitStack() as stack:
        started = {}
        for owner, launch in _LAUNCHES.items():
            if not any(owner in name and re.search(options.only, name) for name in remote):
                continue
            try:
                with trials.on_core(trials.SERVER_CORE):
                    started[owner] = stack.enter_context(servers.running(launch, bundle))
            except servers.UnavailableError as error:
                print(f"{owner} is left out. {error}\n")
        for name, workload in remote.items():
            if server := next((s for owner, s in started.items() if owner in name), None):
                rows[name] = partial(trials.served, server, workload, int(name.split()[-1]))
        if ours := started.get("conceptserve"):
            beside = partial(trials.beside_predicts, ours, load)
            rows["Intervene beside Predict: conceptserve"] = beside
        chosen = {name: row for name, row in rows.items() if re.search(options.only, name)}
        results = run_rounds(chosen, options.rounds, options.seconds)
        print(report.contenders(results), end="\n\n")
        for owner, server in started.items():
            cpu = server.cpu_seconds()
            time.sleep(1)
            idle, resident = server.cpu_seconds() - cpu, server.resident_mb()
            print(f"- {owner}: {resident:.0f} MB resident, and {idle:.1%} of a core when idle.")

    sizes = []
    if options.requests:
        print(f"Memory over {options.requests:,} requests", file=sys.stderr)
        with (
            trials.on_core(trials.SERVER_CORE),
            servers.running(servers.conceptserve, bundle) as new,
        ):
            sizes = trials.memory_over(new, load, options.requests)
    print("", report.targets(results, sizes, options.requests), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, help="keep the model here, or use the one there")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.6, help="of one trial of Intervene")
    parser.add_argument("--requests", type=int, default=100_000, help="for memory; 0 skips it")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to measure")
    options = parser.parse_args()
    if trials.SERVER_CORE == trials.LOAD_CORE:
        sys.exit("This needs two cores: one to measure, and one for the load.")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = options.bundle or Path(scratch) / "bundle"
        if not bundle.exists():
            model.export_bundle(model.random_network(), "int8", bundle)
        measure(bundle, options)


if __name__ == "__main__":
    main()
