"""The audit log through a change of key, a power cut, an editor, a deletion and a hung disk."""

import fcntl
import os
import shutil
from codecs import BOM_UTF8
from contextlib import closing
from pathlib import Path

import pytest

from conceptserve import Client, ConceptServeError
from conceptserve_server._stores._audit_file import AuditError, Bookmark, append, read_verified
from tests.support.bundles import picture
from tests.support.servers import PATIENCE_S, server_process, wait_until

OLD, NEW = "the old key of the log", "the new key of the log"


def events(log, *keys):
    return [each["event"] for each in read_verified(log, *keys)]


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log + bytes(5000),
        lambda log: log + b'{"format":1,"num' + bytes(100_000),
        lambda log: log[:-1] + bytes(9),
        lambda log: log + b"\n",
        lambda log: log + bytes(9) + b"\n \n",
        lambda log: BOM_UTF8 + log.replace(b"\n", b"\r\n") + b"\r\n",
    ],
    ids=["zeros", "half a line", "no line end", "newline", "both", "Notepad"],
)
@pytest.mark.parametrize("count", [1, 3])
def test_what_a_power_cut_or_an_editor_leaves_does_not_fail_it(tmp_path, change, count):
    append(log := tmp_path / "log", [{"event": "before"}] * count, b"key")
    log.write_bytes(change(log.read_bytes()))
    assert events(log, b"key") == ["before"] * count
    append(log, [{"event": "after"}], b"key")
    assert events(log, b"key") == ["before"] * count + ["after"]
    assert b"\0" not in log.read_bytes()


def test_a_file_of_zeros_is_an_empty_log_and_zeros_over_a_record_are_found(tmp_path):
    (log := tmp_path / "log").write_bytes(bytes(4096))
    append(log, [{"event": name} for name in "abc"], None)
    first, second, third = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(first + bytes(len(second) - 1) + b"\n" + third)
    with pytest.raises(AuditError, match=r"Line 3 .* removed"):
        events(log, None)


@pytest.mark.parametrize(
    ("lose", "fate"),
    [
        (Path.unlink, "deleted"),
        (lambda log: os.truncate(log, 0), "cut"),
        (lambda log: log.write_bytes(log.read_bytes().splitlines(keepends=True)[0]), "cut"),
        (lambda log: log.rename(log.with_suffix(".1")), "moved"),
        (lambda log: Path(shutil.copy(log, log.with_suffix(".new"))).replace(log), None),
    ],
)
def test_the_next_record_says_what_became_of_the_log(tmp_path, lose, fate):
    log, losses = tmp_path / "log", []
    with closing(Bookmark(losses.append)) as bookmark:
        append(log, [{"event": "a"}, {"event": "b"}], None, bookmark=bookmark)
        last = list(read_verified(log, None))[-1]
        lose(log)
        for _ in range(2):
            append(log, [{"event": "c"}], None, bookmark=bookmark)
    notices = [(r["earlier_log"], r["anchor"]) for r in read_verified(log, None) if "anchor" in r]
    assert notices == [(fate, f"2:{last['seal']}")] * bool(fate)
    assert len(losses) == (fate in ("deleted", "cut"))


def test_a_deleted_log_shows_though_no_call_comes(image_bundle, tmp_path, run_command):
    log = tmp_path / "log"
    with server_process(image_bundle, audit_log=log, poll_seconds=0.05) as server:
        log.unlink()
        server.wait_for_log("audit log .* was deleted while in use. .* up to 1:")
        assert server.metric("conceptserve_audit_logs_lost_total") == 1
    assert "was deleted" in run_command("audit", "verify", log).err


@pytest.mark.slow
def test_the_key_changes_while_two_workers_write(image_bundle, tmp_path, run_command, monkeypatch):
    log, keys = tmp_path / "log", tmp_path / "keys"
    append(log, [{"event": "start"}], OLD.encode())
    keys.write_text(f"{OLD}\n")
    settings = {"audit_log": log, "audit_keys_file": keys, "poll_seconds": 0.05, "workers": 2}
    with server_process(image_bundle, **settings) as server:
        keys.write_bytes(BOM_UTF8 + f"# Since March\r\n{NEW}\r\n{OLD}\r\n".encode())
        server.wait_for_log("Reloaded")
        for _ in range(12):
            with Client(server.address, retries=0) as client:
                client.predict(picture())

    for lone in (OLD, NEW):
        with pytest.raises(AuditError, match="key"):
            events(log, lone.encode())
    monkeypatch.setenv("CONCEPTSERVE_SERVE_AUDIT_KEYS_FILE", str(keys))
    assert "15 records are intact" in run_command("audit", "verify", log).out
    keys.write_text(NEW)
    monkeypatch.setenv("CONCEPTSERVE_SERVE_AUDIT_KEY", OLD)
    assert run_command("audit", "export", log).code == 0


def test_a_write_that_hangs_fails_calls_and_readiness_until_it_ends(image_bundle, tmp_path):
    settings = {"audit_log": tmp_path / "log", "stall_seconds": 0.5, "poll_seconds": 0.05}
    with (
        server_process(image_bundle, **settings) as server,
        Client(server.address, retries=0, timeout=PATIENCE_S) as client,
    ):
        with (tmp_path / "log").open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            wait_until(lambda: not server.is_ready())
            with pytest.raises(ConceptServeError, match="audit log cannot be written"):
                client.predict(picture())
        wait_until(server.is_ready)
        assert client.predict(picture()).label
        assert "has not ended after 0.5 s" in server.log


@pytest.mark.slow
def test_sigterm_ends_a_server_whose_log_hangs(image_bundle, tmp_path):
    settings = {"audit_log": tmp_path / "log", "stall_seconds": 0.2, "poll_seconds": 0.05}
    with (
        server_process(image_bundle, drain_seconds=3600, **settings) as server,
        (tmp_path / "log").open() as held,
    ):
        fcntl.flock(held, fcntl.LOCK_EX)
        wait_until(lambda: not server.is_ready())
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0
        assert "without waiting for work that hangs" in server.log
