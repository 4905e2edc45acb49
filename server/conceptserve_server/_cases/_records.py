"""Finds, lists and confirms stored cases. Each function blocks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from conceptserve_runtime._common import InvalidInputError, NotFoundError
from conceptserve_server._call import RetryableError
from conceptserve_server._queues import SentInput
from conceptserve_server._stores import (
    Case,
    CaseModel,
    CasePage,
    CaseQuery,
    CaseStatus,
    Confirmation,
)
from ._database import Database
from ._inputs import read_input
from ._rows import confirmation_row, read_case, read_confirmation
from ._tables import cases, confirmations, models

_SUMMARIES = sa.select(*(each for each in cases.c if each.name not in ("state", "input")))
_EXPORTED_AT_ONCE = 500
_parse_model = lru_cache(64)(CaseModel.model_validate_json)


def case_not_found() -> NotFoundError:
    """Makes the error for a case that is not in the store."""
    return NotFoundError(
        "The store has no such case. It was erased, has expired, or was lost before it could be "
        "stored. Call Predict again to store it.",
        reason="CASE_NOT_FOUND",
    )


def find(database: Database, key: str) -> Case | None:
    """Returns a case, if it is there."""
    with database.reading() as connection:
        return _one(connection, key)


def get(database: Database, key: str, with_input: bool) -> tuple[Case, bytes, SentInput | None]:
    """Returns a case with its state, and with its input if that is asked for."""
    with database.reading() as connection:
        if not (case := _one(connection, key)):
            raise case_not_found()
        state = connection.execute(sa.select(cases.c.state).where(cases.c.key == key)).scalar_one()
        return case, state, _input(connection, key) if with_input else None


def page(database: Database, query: CaseQuery, size: int, token: str) -> CasePage:
    """Lists the cases after `token`, which holds the last one's place in the order."""
    named = [(name, getattr(query, name)) for name in ("model", "case_id", "caller")]
    filters = [cases.c[name] == value for name, value in named if value]
    order = cases.c.certainty if query.doubtful_first else cases.c.created
    chosen = _SUMMARIES.where(*filters).order_by(order, cases.c.key).limit(size + 1)
    if query.status:
        chosen = chosen.where(cases.c.status == query.status)
    if token:
        place, key = _read_token(token, order.name)
        chosen = chosen.where(order >= place, sa.or_(order > place, cases.c.key > key))
    counting = sa.select(cases.c.status, sa.func.count()).where(*filters).group_by(cases.c.status)
    with database.reading() as connection:
        rows = connection.execute(chosen).all()
        counts = {} if token else {row[0]: row[1] for row in connection.execute(counting)}
        found = _read(connection, rows[:size])
    if len(rows) <= size:
        return CasePage(found, "", counts)
    last = rows[size - 1]
    return CasePage(found, f"{order.name}/{getattr(last, order.name)!r}/{last.key}", counts)


def confirm(database: Database, seen: Case, given: Confirmation, replaces: int) -> Case:
    """Adds a confirmation that says something new, and returns the case once that is on disk.

    It counts if it is the first, or `replaces` the one that counts. Otherwise it is a dissent.
    """
    key = seen.key
    with database.writing() as connection:
        connection.execute(sa.select(cases.c.key).where(cases.c.key == key).with_for_update())
        if not (case := _one(connection, key)):
            raise case_not_found()
        if case.model_digest != seen.model_digest:  # Its names are not those that were checked.
            message = "Another version has just answered this case. Confirm it again."
            raise RetryableError(message, "UNAVAILABLE", 0.05, reason="CASE_CHANGED")
        counts = replaces == case.standing or not case.standing
        if case.confirmation and given.agrees_with(case.confirmation):
            is_new = counts and bool(case.dissents)
        else:
            own = (each for each in case.dissents if each.reviewer == given.reviewer)
            is_new = counts or not any(map(given.agrees_with, own))
        if not is_new:
            return case
        number = len(case.confirmations) + 1
        connection.execute(confirmations.insert(), confirmation_row(key, number, given))
        status = CaseStatus.CONFIRMED if counts else CaseStatus.DISPUTED
        changes = {"status": status.value, "standing": number if counts else case.standing}
        changed = cases.update().where(cases.c.key == key)
        connection.execute(changed.values(**changes, updated=given.created))
        return _one(connection, key) or case


def confirmed_models(database: Database) -> list[str]:
    """Returns the names of the models that have confirmed cases."""
    names = sa.select(cases.c.model).where(cases.c.status > CaseStatus.OPEN.value).distinct()
    with database.reading() as connection:
        return sorted(connection.scalars(names))


def confirmed_cases(database: Database, model: str) -> Iterator[tuple[Case, SentInput]]:
    """Yields one model's confirmed cases as they were at one moment, oldest first."""
    is_wanted = sa.and_(cases.c.model == model, cases.c.status > CaseStatus.OPEN.value)
    order = cases.c.created, cases.c.key
    with database.reading() as connection:
        keys = connection.scalars(sa.select(cases.c.key).where(is_wanted).order_by(*order)).all()
        for start in range(0, len(keys), _EXPORTED_AT_ONCE):
            some = _SUMMARIES.where(cases.c.key.in_(keys[start : start + _EXPORTED_AT_ONCE]))
            for case in _read(connection, connection.execute(some.order_by(*order)).all()):
                yield case, _input(connection, case.key)


def _one(connection: sa.Connection, key: str) -> Case | None:
    rows = connection.execute(_SUMMARIES.where(cases.c.key == key)).all()
    return _read(connection, rows)[0] if rows else None


def _input(connection: sa.Connection, key: str) -> SentInput:
    cells = sa.select(cases.c.input_form, cases.c.input).where(cases.c.key == key)
    return read_input(*connection.execute(cells).one())


def _read(connection: sa.Connection, rows: Sequence[Any]) -> list[Case]:
    """Adds each row's model and confirmations."""
    used = models.select().where(models.c.digest.in_({row.model_digest for row in rows}))
    described = {digest: _parse_model(text) for digest, text in connection.execute(used)}
    confirmed: defaultdict[str, list[Confirmation]] = defaultdict(list)
    if keys := [row.key for row in rows if row.standing]:
        theirs = confirmations.select().where(confirmations.c.key.in_(keys))
        for each in connection.execute(theirs.order_by(confirmations.c.number)):
            confirmed[each.key].append(read_confirmation(each))
    return [read_case(row, described[row.model_digest], confirmed[row.key]) for row in rows]


def _read_token(token: str, order: str) -> tuple[float, str]:
    try:
        name, text, key = token.split("/")
        place = int(text) if order == "created" else float(text)
        if name == order and math.fabs(place) < 2**62:
            return place, key
    except (ValueError, OverflowError):
        pass
    raise InvalidInputError(
        "`page_token` is not the `next_page_token` of an earlier page in this order.",
        reason="INVALID_PAGE_TOKEN",
        field="page_token",
    )
