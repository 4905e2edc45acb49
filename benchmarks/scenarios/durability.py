"""After kill -9 under load, and a full disk, every answered call is in a log that verifies."""

import os
import resource
import signal
from contextlib import suppress

from benchmarks.scenarios.load import under_load
from conceptserve import Client, ConceptServeError
from conceptserve_server._stores._audit_file import read_verified
from tests.support.digits import CLEAN
from tests.support.servers import PATIENCE_S, server_process, wait_until

KEY = "the key of the audit log"


def run(folder, seconds):
    log, answered, refusals = folder / "audit.jsonl", set(), set()
    settings = {"audit_log": log, "audit_key": KEY, "poll_seconds": 0.1}

    def reviews_on(server):
        def review(number):
            case = f"{server.process.pid}-{number}"
            try:
                # A connection of its own, so that both workers write.
                with Client(server.address, retries=0, timeout=PATIENCE_S) as client:
                    first = client.predict(CLEAN[number % 8], case_id=case)
                    answered.add(("predict", case))
                    client.intervene(first, {"first": "9"}, case_id=case)
                    answered.add(("intervene", case))
            except ConceptServeError as error:
                refusals.add(error.reason)

        return under_load(review)

    def check():
        records = list(read_verified(log, KEY.encode()))
        assert answered <= {(each["event"], each.get("case_id")) for each in records}
        return len(records)

    with server_process(workers=2, **settings) as server, reviews_on(server) as load:
        load.go_on(seconds / 2, rounds=40)
        assert not refusals
        for pid in [*server.workers(), server.process.pid][::-1]:
            with suppress(ProcessLookupError):  # A worker ends with its parent.
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: refusals)
    check()

    refusals.clear()
    with server_process(**settings) as server, reviews_on(server) as load:
        # As on a full disk, a write is cut short in the middle of a record, and the next fails.
        pid, limit = server.process.pid, resource.RLIMIT_FSIZE
        soft, hard = resource.prlimit(pid, limit)
        resource.prlimit(pid, limit, (log.stat().st_size + 5000, hard))
        wait_until(lambda: refusals)
        load.go_on(seconds / 4)
        resource.prlimit(pid, limit, (log.stat().st_size, hard))
        wait_until(lambda: not server.is_ready())
        assert refusals == {"AUDIT_UNAVAILABLE"}

        count = len(answered)
        resource.prlimit(pid, limit, (soft, hard))
        wait_until(lambda: server.is_ready() and len(answered) > count + 10)
        load.go_on(seconds / 4)
    return {"answered": len(answered), "records": check()}
