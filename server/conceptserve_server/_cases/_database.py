"""The connection to SQLite or PostgreSQL: transactions, migrations, and what their errors mean."""

import re
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from conceptserve_runtime._common import InvalidInputError, NotFoundError, PreconditionError
from conceptserve_server._call import RetryableError
from ._tables import REVISIONS

VERSION_TABLE = "case_store_version"
_MIGRATIONS = Path(__file__).parent / "_migrations"
_MIGRATION_LOCK = int.from_bytes(b"CSCASES")
_MIGRATING = threading.Lock()  # Alembic's context is global.
# With these, a server that has vanished is noticed in seconds. The URL can set each.
_POSTGRES_OPTIONS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "20000",
    "application_name": "conceptserve",
}
# libpq gives no code for a failed connection. These are the failures that waiting does not mend.
_MISCONFIGURED = re.compile(r"authentication|password|does not exist|pg_hba|unable to open")


class DatabaseDownError(RetryableError):
    """The database cannot be reached, is locked, or has no room."""

    def __init__(self, cause: str) -> None:
        message = f"The case store cannot be used at the moment: {cause}."
        super().__init__(message, "UNAVAILABLE", 0.5, reason="CASE_STORE_UNAVAILABLE")


class UnstorableError(InvalidInputError):
    """The database refuses one row for what it holds."""

    reason = "UNSTORABLE"


class Database:
    """A case store's database, which is brought up to date at its first use.

    Threads can share it. A lock is waited for `patience` seconds.
    """

    def __init__(self, url: str, *, create: bool, patience: float = 60) -> None:
        parsed, self._create, self._is_prepared = _parse(url), create, False
        self._is_sqlite, self._patience = parsed.get_backend_name() == "sqlite", patience
        self.name = parsed.set(query={}).render_as_string(hide_password=True)
        options: dict[str, Any] = {"hide_parameters": True, "pool_timeout": patience}
        if self._is_sqlite:
            self._require_file(Path(parsed.database or ""))
            options["connect_args"] = {"timeout": patience, "isolation_level": None}
        else:
            parsed = parsed.set(query=_POSTGRES_OPTIONS | dict(parsed.query))
            options["pool_pre_ping"] = True
        try:
            self._engine = sa.create_engine(parsed, **options)
        except ImportError:
            raise self._unusable(
                "PostgreSQL needs the `postgres` extra. "
                "In conceptserve's folder, run: pip install '.[postgres]'"
            ) from None
        if self._is_sqlite:
            sa.event.listen(self._engine, "connect", _configure_sqlite)

    def insert(self, table: sa.Table) -> Any:
        """Starts an INSERT that can say what to do on a conflict."""
        return sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Gives a connection that sees the database as it was at one moment."""
        self.prepare()
        with self._connected() as connection:
            snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql("BEGIN" if self._is_sqlite else snapshot)
            yield connection

    @contextmanager
    def writing(self, *, synced: bool = True) -> Iterator[sa.Connection]:
        """Gives a transaction. Unless it is `synced`, it survives a crash but not a power cut."""
        self.prepare()
        with self._connected() as connection:
            if self._is_sqlite:
                execute = connection.connection.cursor().execute
                execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                execute("BEGIN IMMEDIATE")
            elif not synced:
                connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
            yield connection
            connection.commit()

    def prepare(self) -> None:
        """Makes or migrates the tables, unless that has been done."""
        if self._is_prepared:
            return
        with self._connected() as connection:
            # With no lock, so that a read-only copy can be exported.
            if not _is_current(connection):
                with _MIGRATING:
                    self._migrate(connection)
            if self._is_sqlite and self._create:
                self._use_a_log(connection)
        self._is_prepared = True

    def mark_second_revision(self, connection: sa.Connection) -> None:
        """Takes the store to its second revision, whose migration changes no table."""
        version = (table := sa.table(VERSION_TABLE, sa.column("version_num"))).c.version_num
        first, second = REVISIONS
        connection.execute(table.update().where(version == first).values(version_num=second))

    def scrub(self, *, thoroughly: bool) -> None:
        """Leaves no copy of deleted rows in SQLite's files. PostgreSQL vacuums by itself.

        Deleting overwrites a row, but its older pages stay in the log. And a page that was split
        can keep a scrap of it, which only rewriting the file `thoroughly` removes.
        """
        if not self._is_sqlite:
            return
        with self._connected() as connection:
            execute = connection.exec_driver_sql
            # Waiting for a reader, such as an export, holds up every writer.
            execute("VACUUM" if thoroughly else "PRAGMA busy_timeout = 200")
            try:
                is_blocked = execute("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
            finally:
                execute(f"PRAGMA busy_timeout = {round(1000 * self._patience)}")
            if is_blocked and thoroughly:
                raise DatabaseDownError("another program is still reading its earlier content")

    def close(self) -> None:
        """Closes the connections."""
        self._engine.dispose()

    @contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.DataError, sa.exc.IntegrityError) as error:
            raise UnstorableError(f"The case store refuses this: {_cause(error)}.") from None
        except (sa.exc.OperationalError, sa.exc.TimeoutError, sqlite3.OperationalError) as error:
            if not self._is_prepared and _MISCONFIGURED.search(_cause(error)):
                raise self._unusable(_cause(error)) from None
            raise DatabaseDownError(_cause(error)) from None
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            raise self._unusable(_cause(error)) from None

    def _migrate(self, connection: sa.Connection) -> None:
        from alembic import command, config, util

        if self._is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:  # Replicas may start at once.
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        tables = sa.inspect(connection).get_table_names()
        if VERSION_TABLE not in tables:
            if tables and self._is_sqlite:
                raise self._unusable("it is another program's database, or a --memory file")
            if not self._create:
                raise self._unusable("no server has stored cases in it")
        attributes = {"connection": connection, "version_table": VERSION_TABLE}
        settings = config.Config(attributes=attributes)
        settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        try:
            command.upgrade(settings, REVISIONS[0])
        except util.CommandError:
            raise self._unusable("a newer release wrote it. Upgrade conceptserve") from None
        connection.commit()

    def _use_a_log(self, connection: sa.Connection) -> None:
        """Lets readers and a writer work at once. This statement waits for no lock by itself."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except sa.exc.OperationalError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _require_file(self, path: Path) -> None:
        if not self._create and not path.is_file():
            raise NotFoundError(f"There is no case store {path}.", reason="FILE_NOT_FOUND")
        try:
            # Not if it exists: closing a file drops all of this process's locks on it.
            if not path.exists():
                path.touch(mode=0o600)
        except OSError as error:
            raise self._unusable(str(error.strerror)) from None

    def _unusable(self, cause: str) -> PreconditionError:
        message = f"The case store {self.name} cannot be used: {cause}."
        return PreconditionError(message, reason="CASE_STORE_UNUSABLE")


def _is_current(connection: sa.Connection) -> bool:
    if VERSION_TABLE not in sa.inspect(connection).get_table_names():
        return False
    return connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").scalar() in REVISIONS


def _parse(url: str) -> sa.URL:
    """Reads a URL, or the path of a SQLite file. An error does not quote it, for its password."""
    try:
        parsed = sa.make_url(url) if ":/" in url[2:] else sa.URL.create("sqlite", database=url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = sa.URL.create("unknown")
    if parsed.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return parsed.set(drivername="postgresql+psycopg")
    is_file = parsed.database not in (None, "", ":memory:")
    if parsed.drivername in ("sqlite", "sqlite+pysqlite") and is_file and not parsed.host:
        return parsed
    raise InvalidInputError(
        "--cases takes sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE.",
        reason="INVALID_SETTING",
    )


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("foreign_keys = ON", "secure_delete = ON", "journal_size_limit = 67108864"):
        connection.execute(f"PRAGMA {pragma}")


def _cause(error: Exception) -> str:
    """The driver's first line. Later ones may quote a row."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0].rstrip(".")
