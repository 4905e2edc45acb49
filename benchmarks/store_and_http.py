"""Predict's throughput with a case store, and over HTTP, beside plain gRPC's.

The servers stay up on one core and take short turns in shuffled order. PostgreSQL shares the other
core with the load. Every request is a new case. Exits with 1 if a store gives under 0.85 of the
plain throughput, or HTTP under 0.9.
"""

import argparse
import base64
import itertools
import json
import random
import re
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.serving import servers, trials
from benchmarks.serving.connections import Grpc, Http
from benchmarks.serving.workloads import Workload
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_cli._demo import DEMO_BUNDLE
from conceptserve_runtime._decision import Engine
from conceptserve_server._cases import Database
from tests.support.databases import running_postgres
from tests.support.servers import free_port, wait_until

PREDICT = "/conceptserve.v1.ConceptService/Predict"
BASELINE = "gRPC"
_numbers = itertools.count()


class Row(NamedTuple):
    #: HTTP has a server of its own: after its many callers, one caller gets smaller batches.
    server: str
    form: str
    least: float


ROWS = {
    BASELINE: Row("plain", "grpc", 0),
    "gRPC, SQLite": Row("sqlite", "grpc", 0.85),
    "gRPC, SQLite, with case ids": Row("sqlite", "named", 0.85),
    "gRPC, PostgreSQL": Row("postgresql", "grpc", 0.85),
    "gRPC, PostgreSQL, with case ids": Row("postgresql", "named", 0.85),
    "HTTP, a file": Row("http", "file", 0.9),
    "HTTP, JSON": Row("http", "json", 0.9),
}


class JsonHttp(Http):
    def __init__(self, port: int, path: str) -> None:
        super().__init__(port, path)
        self._head = self._head.replace(b"\r\n", b"\r\ncontent-type: application/json\r\n", 1)


class Load:
    """Requests in each form, with the class probabilities that they must get."""

    def __init__(self, bundle: Path, files: list[bytes], http_port: int) -> None:
        engine = Engine(bundle, "cpu", 1)
        encoded = [engine.encode([engine.prepare(file)])[0] for file in files]
        outcomes = engine.decide(list(map(engine.review, encoded)))
        self._expected = np.array([outcome.class_probs for outcome in outcomes])
        self._files, self._model_id, self._http_port = files, engine.manifest.model_id, http_port

    def fresh(self, form: str, count: int) -> Workload:
        """Bytes after a picture's end make it another input, with the same answer."""
        chosen = np.arange(count) % len(self._files)
        images = [self._files[at] + next(_numbers).to_bytes(8) for at in chosen]
        expected = self._expected[chosen]
        if form == "file":
            return Workload(lambda _: Http(self._http_port, "/v1/predict"), images, _json, expected)
        if form == "json":
            bodies = [json.dumps({"image": base64.b64encode(i).decode()}).encode() for i in images]
            return Workload(lambda _: JsonHttp(self._http_port, PREDICT), bodies, _json, expected)
        # As the Python client sends them, which gets its numbers without names.
        requests = [pb.PredictRequest(image=i, known_model_id=self._model_id) for i in images]
        for request in requests * (form == "named"):
            request.case_id = f"case {next(_numbers)}"
        bodies = [request.SerializeToString() for request in requests]
        return Workload(partial(Grpc, path=PREDICT), bodies, _packed, expected)


def _json(reply: bytes) -> tuple[np.ndarray, None]:
    return np.array([c["probability"] for c in json.loads(reply)["prediction"]["classes"]]), None


def _packed(reply: bytes) -> tuple[np.ndarray, None]:
    return np.array(pb.PredictResponse.FromString(reply).prediction.packed.classes), None


def launch(flags: list[object], *where: object) -> servers.Launch:
    command, variables = servers.conceptserve(*where)
    return [*command, *flags], variables


def has_stored(url: str, count: int) -> bool:
    with closing(Database(url, create=False)) as database, database.reading() as connection:
        return connection.exec_driver_sql("SELECT count(*) FROM cases").scalar_one() == count


def measure(
    bundle: Path, files: list[bytes], rows: dict[str, Row], options: argparse.Namespace
) -> dict[str, list[tuple[float, float]]]:
    """For each row and round: the answers a second, and the server's CPU milliseconds for one."""
    figures, sent, http_port = defaultdict(list), defaultdict(int), free_port()
    load, kinds = Load(bundle, files, http_port), {row.server for row in rows.values()}
    with ExitStack() as stack:
        urls = {"sqlite": f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/c.db"}
        if "postgresql" in kinds:
            with trials.on_core(trials.LOAD_CORE):
                urls["postgresql"] = stack.enter_context(running_postgres()).new_database()
        flags = {name: ["--cases", url] for name, url in urls.items()}
        flags |= {"plain": [], "http": ["--http-port", http_port]}
        with trials.on_core(trials.SERVER_CORE):
            running = {
                kind: stack.enter_context(servers.running(partial(launch, flags[kind]), bundle))
                for kind in kinds
            }
        count, order = 4 * options.in_flight, random.Random(0)
        for number in range(1 + options.rounds):
            for name in order.sample(list(rows), len(rows)):
                kind, form, _ = rows[name]
                server, workload = running[kind], load.fresh(form, count)
                before = server.cpu_seconds()
                trial = trials.served(server, workload, options.in_flight, count=count)
                sent[kind] += count
                if kind in urls:  # Its last writes are its own cost, and not that of the next turn.
                    wait_until(partial(has_stored, urls[kind], sent[kind]))
                cpu = server.cpu_seconds() - before
                seconds = count / trial.per_second + cpu - count * trial.cpu_ms / 1000
                figures[name].append((count / seconds, 1000 * cpu / count))
            if not number:  # That round warmed them up, and sizes the turns.
                count = max(count, round(options.seconds * 1000 / figures[BASELINE][0][1]))
                figures.clear()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, help="keep the model here, or use the one there")
    parser.add_argument("--demo", action="store_true", help="the built-in model, which is tiny")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=1, help="of one turn, roughly")
    parser.add_argument("--in-flight", type=int, default=16)
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to measure")
    options = parser.parse_args()
    rows = {n: row for n, row in ROWS.items() if n == BASELINE or re.search(options.only, n)}
    with tempfile.TemporaryDirectory() as scratch:
        if options.demo:
            from tests.support.digits import CLEAN

            bundle, files = DEMO_BUNDLE, CLEAN
        else:
            from benchmarks.serving import model

            bundle, files = options.bundle or Path(scratch) / "bundle", model.photographs()
            if not bundle.exists():
                model.export_bundle(model.random_network(), "int8", bundle)
        figures = {name: np.array(f) for name, f in measure(bundle, files, rows, options).items()}
    print("| | answers a second | CPU ms | throughput over gRPC's (quartiles) |\n|---|---|---|---|")
    under = []
    for name, row in rows.items():
        rate, cpu_ms = np.median(figures[name], axis=0)
        ratios = figures[name][:, 0] / figures[BASELINE][:, 0]
        low, ratio, high = np.percentile(ratios, (25, 50, 75))
        print(f"| {name} | {rate:,.0f} | {cpu_ms:.3g} | {ratio:.2f} ({low:.2f} to {high:.2f}) |")
        under += [name] * int(ratio < row.least)
    if under:
        sys.exit(f"Too slow: {'; '.join(under)}")


if __name__ == "__main__":
    main()
