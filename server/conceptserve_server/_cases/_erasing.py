"""Removes cases: a patient's on request, and old ones by their age. Each function blocks."""

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa

from conceptserve_runtime._common import ConceptError, InvalidInputError, NotFoundError, quoted
from conceptserve_server._stores import CaseStatus, Erased
from ._database import Database
from ._rows import Row, now
from ._tables import cases, marks, memory

_DAY = 86_400_000_000
_EXPIRED_AT_ONCE = 200


def mark_of(*parts: object) -> str:
    """Returns a hash by which something is known again, and that does not spell it out."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def erase(database: Database, case_id: str) -> Erased:
    """Removes the cases of a case id, or the one case of a key, and all that came of them.

    The same inputs go too where they were sent with no case id, or are in the memory.
    """
    if not case_id:
        raise InvalidInputError(
            "Say which case id to erase.", reason="INVALID_CASE_ID", field="case_id"
        )
    with database.writing() as connection:
        is_named = sa.or_(cases.c.case_id == case_id, cases.c.key == case_id)
        inputs = sa.select(cases.c.input_digest).where(is_named).correlate(None)
        remembered = sa.or_(memory.c.case_id == case_id, memory.c.input_digest.in_(inputs))
        entries = connection.execute(memory.delete().where(remembered)).rowcount
        is_copy = sa.and_(cases.c.case_id == "", cases.c.input_digest.in_(inputs))
        removed = connection.execute(cases.delete().where(sa.or_(is_named, is_copy))).rowcount
        mark = database.insert(marks).values(digest=mark_of(case_id), created=(moment := now()))
        renewed = mark.on_conflict_do_update(index_elements=["digest"], set_={"created": moment})
        connection.execute(renewed)
    try:
        # Even if nothing was found: an earlier try may have failed just here.
        database.scrub(thoroughly=True)
    except ConceptError as error:
        error.message += " The case is deleted, but the file may hold traces. Erase it again."
        raise
    if not removed and not entries:
        raise NotFoundError(
            f"The store has nothing under the case id {quoted(case_id, 210)}.",
            reason="CASE_NOT_FOUND",
            field="case_id",
        )
    return Erased(removed, entries)


def without_erased(connection: sa.Connection, rows: Sequence[Row]) -> list[Row]:
    """Leaves out the cases that were erased while they waited to be stored."""
    since = min((row["created"] for row in rows), default=now())
    recent = connection.execute(marks.select().where(marks.c.created >= since))
    erased = {mark.digest: mark.created for mark in recent}
    return [
        row
        for row in rows
        if all(erased.get(mark_of(row[name]), 0) < row["created"] for name in ("case_id", "key"))
    ]


def expire(database: Database, days: float | None, open_days: float) -> int:
    """Removes some of what is too old, so that others get their turn. Returns how many cases."""
    oldest = max(0, now() - round(days * _DAY)) if days else 0
    oldest_open = max(oldest, now() - round(open_days * _DAY))
    is_old = sa.or_(
        *(
            sa.and_(cases.c.status == status.value, cases.c.updated < limit)
            for status in CaseStatus
            for limit in [oldest_open if status is CaseStatus.OPEN else oldest]
        )
    )
    some = sa.select(cases.c.key).where(is_old).limit(_EXPIRED_AT_ONCE).correlate(None)
    with database.writing() as connection:
        entries = connection.execute(memory.delete().where(memory.c.created < oldest)).rowcount
        # Checked twice, since PostgreSQL may wait for a confirmation that makes the case young.
        removed = connection.execute(cases.delete().where(cases.c.key.in_(some), is_old)).rowcount
    if removed or entries:
        database.scrub(thoroughly=False)
    return removed
