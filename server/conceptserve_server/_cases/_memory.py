"""The memory of corrections inside the case store, where every replica sees the same entries."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import CorrectionValue, Encoded
from conceptserve_server._stores import (
    MOST_RECALLED,
    Memory,
    MemoryEntry,
    closest,
    embedding_of,
    entry_not_found,
)
from ._database import Database
from ._erasing import mark_of
from ._rows import Row, now
from ._tables import marks, memory

_ENTRIES = sa.select(*(each for each in memory.c if each.name != "embedding"))
_READ_AT_ONCE = 500


class SharedMemory:
    """Has the methods of `Memory`. One thread at a time may use it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # By model id: entries' ids, and their embeddings.
        self._indexes: dict[str, tuple[list[int], Floats]] = {}

    def remember(self, encoded: Encoded, corrections: Mapping[str, CorrectionValue]) -> MemoryEntry:
        """Stores an entry on disk, in place of any that the model had for the same input."""
        names, moment = (encoded.model_name, encoded.model_id, encoded.input_digest), now()
        entry = MemoryEntry(moment, *names, dict(corrections), moment / 1e6)
        row = _row(entry, encoded.case_id, embedding_of(encoded).astype("<f4").tobytes())
        insert = self._database.insert(memory).values(row)
        same_input = ["model_id", "input_digest"]
        with self._database.writing() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=same_input, set_=row))
        return entry

    def recall(self, encoded: Encoded, least_similarity: float) -> list[MemoryEntry]:
        """Returns the same model's entries for the closest inputs, the closest first."""
        embedding = embedding_of(encoded)
        with self._database.reading() as connection:
            ids, embeddings = self._index(connection, encoded.model_id, len(embedding))
            order, similarities = closest(embeddings, embedding, least_similarity)
            close = {ids[at]: float(similarities[at]) for at in order[:MOST_RECALLED]}
            rows = connection.execute(_ENTRIES.where(memory.c.id.in_(close))) if close else ()
            entries = {row.id: _entry(row) for row in rows}
        return [replace(entries[each], similarity=close[each]) for each in close]

    def entries(self, model: str, after_id: int, count: int) -> list[MemoryEntry]:
        """Lists entries, oldest first. With no `model`, those of every model, served or not."""
        chosen = _ENTRIES.where(memory.c.id > after_id).order_by(memory.c.id).limit(count)
        with self._database.reading() as connection:
            rows = connection.execute(chosen.where(memory.c.model == model) if model else chosen)
            return list(map(_entry, rows))

    def forget(self, entry_id: int) -> None:
        """Deletes an entry, and overwrites it in the file."""
        with self._database.writing() as connection:
            deleted = connection.execute(memory.delete().where(memory.c.id == entry_id)).rowcount
        if not deleted:
            raise entry_not_found(entry_id)
        self._database.scrub(thoroughly=False)

    def take_over(self, path: Path) -> int:
        """Copies a memory file's entries, each only ever once. Returns how many were new."""
        with closing(Memory(path)) as file:
            kept = file.with_embeddings()
        insert, copied = self._database.insert, 0
        with self._database.writing() as connection:
            for entry, embedding in kept:
                mark = mark_of(entry.model_id, entry.input_digest, entry.created)
                marking = insert(marks).values(digest=mark, created=0).on_conflict_do_nothing()
                if not connection.execute(marking.returning(marks.c.digest)).all():
                    continue
                # The first release counted ids from 1, so two files may have the same.
                is_taken = connection.execute(_ENTRIES.where(memory.c.id == entry.id)).all()
                row = _row(replace(entry, id=now()) if is_taken else entry, "", embedding)
                connection.execute(insert(memory).values(row).on_conflict_do_nothing())
                copied += 1
        return copied

    def _index(
        self, connection: sa.Connection, model_id: str, width: int
    ) -> tuple[list[int], Floats]:
        """Brings the embeddings in this process up to date. An entry's own never changes."""
        listed = sa.select(memory.c.id).where(memory.c.model_id == model_id).order_by(memory.c.id)
        ids = list(connection.scalars(listed))
        known, embeddings = self._indexes.get(model_id, ([], np.empty((0, width), np.float32)))
        if ids != known:
            by_id = dict(zip(known, embeddings, strict=True))
            new = [each for each in ids if each not in by_id]
            for start in range(0, len(new), _READ_AT_ONCE):
                is_new = memory.c.id.in_(new[start : start + _READ_AT_ONCE])
                rows = connection.execute(sa.select(memory.c.id, memory.c.embedding).where(is_new))
                by_id |= {each: np.frombuffer(content, "<f4") for each, content in rows}
            embeddings = np.array([by_id[each] for each in ids], np.float32).reshape(-1, width)
            self._indexes[model_id] = ids, embeddings
        return ids, embeddings


def _row(entry: MemoryEntry, case_id: str, embedding: bytes) -> Row:
    return {
        **{name: getattr(entry, name) for name in ("id", "model", "model_id", "input_digest")},
        "case_id": case_id,
        "corrections": json.dumps(entry.corrections),
        "created": round(entry.created * 1e6),
        "embedding": embedding,
    }


def _entry(row: Any) -> MemoryEntry:
    names = row.model, row.model_id, row.input_digest
    return MemoryEntry(row.id, *names, json.loads(row.corrections), row.created / 1e6)
