"""Confirmed corrections, kept in SQLite and found again by an input's embedding.

After Steinmann et al., "Learning to Intervene on Concept Bottlenecks" (CB2M). The file's format is
version 1, in `PRAGMA user_version`; embeddings are little-endian float32 of unit length.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from conceptserve_runtime._common import Floats, Indices, NotFoundError, PreconditionError
from conceptserve_runtime._decision import CorrectionValue, Encoded

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"CSME")
MOST_RECALLED = 3
_FIELDS = "id, model, model_id, input_digest, corrections, created"
_TABLE = """CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    model TEXT NOT NULL,
    model_id TEXT NOT NULL,
    input_digest TEXT NOT NULL,
    corrections TEXT NOT NULL,
    created REAL NOT NULL,
    embedding BLOB NOT NULL,
    UNIQUE (model_id, input_digest)
)"""
# An id is the time in microseconds, so that another replica's file, a new file or a restored backup
# does not give it to another entry. Ids always rise, so a process finds what is new by id alone.
_INSERT = """INSERT OR REPLACE INTO entries VALUES (
    max(?, (SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence)), ?, ?, ?, ?, ?, ?
)"""


@dataclass(frozen=True)
class MemoryEntry:
    """What a person confirmed for one input."""

    id: int
    model: str
    model_id: str
    input_digest: str
    corrections: dict[str, CorrectionValue]
    #: In seconds since 1970.
    created: float
    #: When recalled: the cosine between its embedding and the new input's.
    similarity: float | None = None


class Memory:
    """The memory of corrections: one file for all models, which threads and processes can share."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        # By model id: entries' ids, ascending, and their embeddings.
        self._indexes: dict[str, tuple[Indices, Floats]] = {}
        with self._guarded():
            path.touch(mode=0o600)  # Embeddings are as sensitive as the inputs.
            self._db = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def remember(self, encoded: Encoded, corrections: Mapping[str, CorrectionValue]) -> MemoryEntry:
        """Stores an entry on disk, in place of any that the model had for the same input."""
        row = (encoded.model_name, encoded.model_id, encoded.input_digest)
        stored = (*row, json.dumps(corrections), time.time())
        embedding = embedding_of(encoded).astype("<f4").tobytes()
        with self._guarded():
            added = self._db.execute(_INSERT, (time.time_ns() // 1000, *stored, embedding))
            return _entry((added.lastrowid, *stored))

    def recall(self, encoded: Encoded, least_similarity: float) -> list[MemoryEntry]:
        """Returns the same model's entries for the closest inputs, the closest first."""
        embedding, recalled = embedding_of(encoded), []
        with self._guarded():
            ids, embeddings = self._index(encoded.model_id, len(embedding))
            (order, similarities), gone = closest(embeddings, embedding, least_similarity), []
            for at in order:
                select = f"SELECT {_FIELDS} FROM entries WHERE id = ?"
                if rows := self._db.execute(select, (int(ids[at]),)).fetchall():
                    recalled.append(replace(_entry(rows[0]), similarity=float(similarities[at])))
                    if len(recalled) == MOST_RECALLED:
                        break
                else:  # Deleted or replaced since, perhaps by another process.
                    gone.append(at)
            if gone:
                kept = np.delete(np.arange(len(ids)), gone)
                self._indexes[encoded.model_id] = ids[kept], embeddings[kept]
        return recalled

    def entries(self, model: str, after_id: int, count: int) -> list[MemoryEntry]:
        """Lists entries, oldest first. With no `model`, those of every model, served or not."""
        select = (
            f"SELECT {_FIELDS} FROM entries WHERE id > ? AND ? IN ('', model) ORDER BY id LIMIT ?"
        )
        with self._guarded():
            return list(map(_entry, self._db.execute(select, (after_id, model, count))))

    def forget(self, entry_id: int) -> None:
        """Deletes an entry, and overwrites it in the file."""
        with self._guarded():
            deleted = self._db.execute("DELETE FROM entries WHERE id = ?", (entry_id,)).rowcount
        if not deleted:
            raise entry_not_found(entry_id)

    def with_embeddings(self) -> list[tuple[MemoryEntry, bytes]]:
        """Returns every entry, with its embedding as it is stored."""
        with self._guarded():
            rows = self._db.execute(f"SELECT {_FIELDS}, embedding FROM entries ORDER BY id")
            return [(_entry(row[:-1]), row[-1]) for row in rows]

    def close(self) -> None:
        """Closes the file, after the operation in progress."""
        with self._lock:
            self._db.close()

    def _prepare(self) -> None:
        db = self._db
        db.execute("PRAGMA synchronous = EXTRA")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("BEGIN IMMEDIATE")  # Several workers may start on a new file at once.
        if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            db.execute(_TABLE)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if db.execute("PRAGMA application_id").fetchall() != [(_APPLICATION_ID,)]:
            raise sqlite3.DatabaseError("it is another program's database")
        if db.execute("PRAGMA user_version").fetchall() != [(FORMAT_VERSION,)]:
            raise sqlite3.DatabaseError("a newer release wrote it")
        db.execute("COMMIT")

    def _index(self, model_id: str, width: int) -> tuple[Indices, Floats]:
        empty = np.empty(0, np.int64), np.empty((0, width), np.float32)
        ids, embeddings = self._indexes.get(model_id, empty)
        # The plus keeps SQLite on the ids' index, so that this reads only the new rows.
        select = "SELECT id, embedding FROM entries WHERE id > ? AND +model_id = ? ORDER BY id"
        if rows := self._db.execute(select, (int(ids.max(initial=0)), model_id)).fetchall():
            ids = np.append(ids, [row[0] for row in rows])
            added = np.frombuffer(b"".join(row[1] for row in rows), "<f4").reshape(len(rows), width)
            embeddings = np.concatenate([embeddings, added])
        self._indexes[model_id] = ids, embeddings
        return ids, embeddings

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise PreconditionError(
                f"The memory {self._path} cannot be used: {cause}.", reason="MEMORY_UNUSABLE"
            ) from None


def _entry(row: tuple[Any, ...]) -> MemoryEntry:
    entry_id, model, model_id, input_digest, corrections, created = row
    return MemoryEntry(entry_id, model, model_id, input_digest, json.loads(corrections), created)


def entry_not_found(entry_id: int) -> NotFoundError:
    """Makes the error for an id that the memory does not have."""
    message = f"The memory has no entry {entry_id}."
    return NotFoundError(message, reason="MEMORY_ENTRY_NOT_FOUND", field="id")


def closest(embeddings: Floats, embedding: Floats, least: float) -> tuple[Indices, Floats]:
    """Returns the rows that are similar enough, the closest first, and every row's cosine."""
    similarities = np.einsum("ne,e->n", embeddings, embedding)
    close = np.flatnonzero(similarities >= least - 1e-5)
    return close[np.argsort(-similarities[close], kind="stable")], similarities


def embedding_of(encoded: Encoded) -> Floats:
    """Returns the embedding by which an input is remembered, or raises if its model has none."""
    if "embedding" not in encoded.outputs:
        raise PreconditionError(
            f"The model {encoded.model_name!r} gives no embedding, so it can have no memory. "
            "Import it with --data to add one.",
            reason="EMBEDDING_MISSING",
        )
    return np.asarray(encoded.outputs["embedding"])
