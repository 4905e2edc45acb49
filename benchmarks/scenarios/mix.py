"""Every trouble at once, round after round, with kill -9 and version swaps.

Reviewers check each answer, and note each call that was acknowledged. One of the two workers is
never killed, so that a leak has the whole run in which to show.
"""

import itertools
import os
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial

import pytest

from benchmarks.scenarios import troubles
from benchmarks.scenarios.crowd import CLEAR
from benchmarks.scenarios.load import process_mb, under_load
from conceptserve import Client, ConceptServeError
from conceptserve_cli._demo import DEMO_BUNDLE
from conceptserve_runtime import ConceptModel
from conceptserve_server._stores import Memory, read_verified
from tests.support.bundles import make_bundle, picture
from tests.support.servers import PATIENCE_S, server_process, wait_until

KEY = "the key of the audit log"
CORRECTION = {"granularity": True}
# What a caller gets whose worker is killed, or who reaches the one that lacks a version so far.
PASSING = {*CLEAR, "SERVER_UNREACHABLE", "STATE_FROM_ANOTHER_MODEL"}


def run(folder, seconds):
    is_full, models = seconds >= 10, folder / "models"
    shutil.copytree(DEMO_BUNDLE, models / "digits")
    versions = Versions(folder, models / "cells")
    files = {"audit_log": folder / "audit.jsonl", "memory": folder / "memory.db"}
    settings = {"workers": 2, "poll_seconds": 0.2, "max_versions": 1, "retire_seconds": 5}
    with server_process(models, audit_key=KEY, **files, **settings) as server:
        reviewers, outcomes, memory = Reviewers(server, versions), Counter(), []
        survivor, started = server.workers()[0], time.monotonic()
        while not memory or time.monotonic() < started + seconds:
            with under_load(reviewers.review, callers=2) as load, troubles.probing(server):
                outcomes += _one_round(server, versions, survivor, is_full)
                load.go_on(0)
            time.sleep(7 * is_full)  # The retired version is unloaded.
            sizes = {pid: process_mb(pid) for pid in (server.process.pid, *server.workers())}
            memory.append((time.monotonic() - started, sum(sizes.values()), sizes[survivor]))
        server.process.kill()
    outcomes += reviewers.refusals
    assert outcomes.keys() <= PASSING, outcomes
    records = read_verified(files["audit_log"], KEY.encode())
    assert reviewers.answered <= {(each["event"], each.get("case_id")) for each in records}
    with closing(Memory(files["memory"])) as kept:
        assert reviewers.remembered <= {each.input_digest for each in kept.entries("", 0, 10**9)}
    assert reviewers.remembered
    first = next((each for each in memory if each[0] >= 60), memory[0])
    return {
        "rounds": len(memory),
        "acknowledged": len(reviewers.answered) + len(reviewers.remembered),
        **outcomes,
        "memory_mb": [round(each[1]) for each in (first, memory[-1])],
        "surviving_worker_mb": [round(each[2]) for each in memory],
        "memory_ratio": round(max(memory[-1][at] / first[at] for at in (1, 2)), 3),
    }


def _one_round(server, versions, survivor, is_full):
    callers = 200 if is_full else 10
    png, tiff = troubles.noisy_png(), troubles.deep_tiff(10_000 if is_full else 500)

    def at_once(image, count):
        return troubles.all_at_once(server, image, count, "cells", partial(versions.check, image))

    check = partial(versions.check, picture())
    with (
        troubles.idle_metrics_connections(server, callers * 3 // 2),
        troubles.stalled_uploads(server, callers * 3 // 2),
        troubles.endless_batches(server, picture(), "cells", check) as batches,
        ThreadPoolExecutor() as pool,
    ):
        crowds = pool.submit(at_once, png, callers), pool.submit(at_once, tiff, 8)
        time.sleep(3 * is_full)
        versions.promote()
        time.sleep(3 * is_full)
        deaths = server.metric("conceptserve_worker_deaths_total")
        (victim,) = set(server.workers()) - {survivor}
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: server.metric("conceptserve_worker_deaths_total") > deaths)
        outcomes = sum((each.result() for each in crowds), Counter())
    wait_until(lambda: server.log.count(f"version {versions.latest} ") > 1)
    return outcomes + batches


class Versions:
    """The versions of "cells", each with other weights, and the answers that each must give."""

    def __init__(self, folder, served):
        self._folder, self._served, self.latest = folder, served, 0
        self.expected = cache(self._expected)
        self.promote()

    def promote(self):
        self.latest += 1
        bundle = make_bundle(self._folder / str(self.latest), seed=self.latest, side=64)
        shutil.copytree(bundle, self._served / bundle.name)

    def check(self, image, prediction):
        answer = {each.name: each.probability for each in prediction.classes}
        assert answer == pytest.approx(self.expected(prediction.version, image, False), abs=1e-3)

    def _expected(self, version, image, is_corrected):
        model = ConceptModel(self._folder / version, device="cpu", threads=1)
        return model.predict(image, corrections=CORRECTION if is_corrected else {}).probabilities


class Reviewers:
    """Callers who predict, correct and remember, and keep what the server has acknowledged."""

    def __init__(self, server, versions):
        self._server, self._versions, self._cases = server, versions, itertools.count()
        self.answered, self.remembered, self.refusals = set(), set(), Counter()

    def review(self, _):
        number = next(self._cases)
        image, case = picture(number % 8), str(number)
        try:
            with Client(self._server.address, timeout=PATIENCE_S) as client:
                first = client.predict(image, model="cells", case_id=case)
                self.answered.add(("predict", case))
                second = client.intervene(first, CORRECTION)
                self.answered.add(("intervene", case))
                if number % 8 == 0:
                    digits = client.predict(picture(number), model="digits")
                    self.remembered.add(client.remember(digits, {"first": "9"}).input_digest)
        except ConceptServeError as error:
            self.refusals[error.reason] += 1
            return
        for answer, is_corrected in ((first, False), (second, True)):
            right = self._versions.expected(first.version, image, is_corrected)
            assert answer.probabilities == pytest.approx(right, abs=1e-3)
        time.sleep(0.02)
