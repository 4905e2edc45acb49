"""Three replicas behind nginx: one is killed, then all restart in turn, and no call fails."""

import os
from contextlib import ExitStack

import pytest

from benchmarks.scenarios.load import under_load
from conceptserve import Client
from tests.support.digits import CLEAN
from tests.support.servers import (
    PATIENCE_S,
    background,
    free_port,
    is_listening,
    server_process,
    wait_until,
)
from tests.support.tools import ROOT, require_tool

CORRECTION = {"first": "9"}


def run(folder, seconds):
    nginx = require_tool("nginx")
    with ExitStack() as stack:

        def start(port=0):
            return stack.enter_context(
                server_process(port=port, state_key="shared by the replicas")
            )

        replicas, front = [start() for _ in range(3)], free_port()
        config = (ROOT / "deploy/nginx.conf").read_text().replace(":50051;", f":{front};")
        for number, replica in enumerate(replicas, start=1):
            config = config.replace(f"127.0.0.1:5006{number} ", f"{replica.address} ")
        (folder / "nginx.conf").write_text(config)
        # Under root, nginx would switch to a user and a group that may not exist.
        extra = "daemon off;" + ("user root root;" if os.geteuid() == 0 else "")
        command = [nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr", "-g", extra]
        proxy = stack.enter_context(background(*command))
        wait_until(lambda: is_listening(front) or proxy.poll())
        client = stack.enter_context(Client(f"127.0.0.1:{front}", timeout=PATIENCE_S))

        with Client(replicas[0].address) as alone:
            expected = [alone.predict(image, corrections=CORRECTION) for image in CLEAN[:8]]

        def review(number):
            answer = client.intervene(client.predict(CLEAN[number % 8]), CORRECTION)
            assert answer.probabilities == pytest.approx(
                expected[number % 8].probabilities, abs=1e-4
            )

        # One caller's consecutive calls go to different replicas.
        first = client.predict(CLEAN[0])
        for _ in replicas:
            client.intervene(first, {"second": "1"})
        counts = [each.metric("conceptserve_requests_total", rpc="Intervene") for each in replicas]
        assert counts == [1, 1, 1]
        counted = [
            r.metric("conceptserve_corrections_total", concept="second::1") for r in replicas
        ]
        assert sum(counted) == 1

        with under_load(review) as load:
            load.go_on(seconds / 6)
            for position, signal in [(0, "kill"), *((n, "terminate") for n in range(3))]:
                old = replicas[position]
                getattr(old.process, signal)()
                old.process.wait(PATIENCE_S)
                replicas[position] = new = start(old.port)
                wait_until(
                    lambda new=new: load.failures or new.metric("conceptserve_requests_total")
                )
                load.go_on(seconds / 6)
    return {"reviews": len(load.durations), "slowest_review_ms": round(1000 * max(load.durations))}
