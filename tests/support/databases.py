"""A real PostgreSQL on loopback, and the URLs of empty case stores.

Import the fixtures that a test file needs: `postgres` always, with `postgres_url` or `cases_url`.
"""

import itertools
import os
import pwd
import shutil
import signal
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.servers import PATIENCE_S, free_port, wait_until
from tests.support.tools import require_tool

PASSWORD = "the-password-of-the-tests"


class Postgres:
    """A database server of our own, whose files are in `folder`."""

    def __init__(self, folder):
        self._programs = Path(require_tool("initdb")).resolve().parent
        self._data, self._numbers = folder / "data", itertools.count()
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        (password := folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, password):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            if not all(each.stat().st_mode & stat.S_IXOTH for each in self._programs.parents):
                self._programs = _copy_programs(self._programs, folder / "programs")
        flags = ["--username=cases", f"--pwfile={password}", "--auth=scram-sha-256", "--no-sync"]
        command = [self._programs / "initdb", self._data, *flags, "--encoding=UTF8", "--locale=C"]
        subprocess.run(command, check=True, **self._options | {"stderr": None})
        # Only now, or another test could take the port while initdb runs.
        self.port, self._process = free_port(), None

    def start(self):
        command = [self._programs / "postgres", "-D", self._data, "-p", str(self.port)]
        self._process = subprocess.Popen([*command, "-h", "127.0.0.1", "-k", ""], **self._options)
        ask = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]

        def is_ready():
            assert self._process.poll() is None, "PostgreSQL ended as it started."
            return subprocess.run(ask).returncode == 0

        wait_until(is_ready)

    def stop(self):
        """Stops it as a crash would, with no checkpoint."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(PATIENCE_S)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def url(self, database):
        return f"postgresql://cases:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Returns the URL of an empty database."""
        import psycopg

        name = f"cases_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


def _copy_programs(programs, prefix):
    """For a checkout in a folder that other users may not enter, such as root's home."""
    for name in ("lib", "share"):
        shutil.copytree(programs.parent / name, prefix / name, symlinks=True)
    (prefix / "bin").mkdir()
    for name in ("initdb", "postgres", "pg_isready"):
        shutil.copy(programs / name, prefix / "bin")
    return prefix / "bin"


@contextmanager
def running_postgres():
    # Not under pytest's own folder, which only its owner may enter.
    folder, server = Path(tempfile.mkdtemp(prefix="conceptserve-postgres-")), None
    try:
        server = Postgres(folder)
        server.start()
        yield server
    finally:
        if server:
            server.stop()
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def cases_url(request, tmp_path):
    """An empty case store of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'cases.db'}"
    return request.getfixturevalue("postgres").new_database()
