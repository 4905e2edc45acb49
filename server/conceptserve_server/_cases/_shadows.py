"""Sets a shadow version's stored answers beside the live version's, and beside the experts'."""

from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from conceptserve_runtime._decision import Task, task_of
from conceptserve_server._stores import CaseModel
from ._database import Database
from ._tables import cases, confirmations, models, shadow_answers


class ShadowReport(NamedTuple):
    """Counts of the cases that both versions answered."""

    model: str
    version: str
    digest: str
    live_version: str
    inputs: int
    agreed: int
    referred: int
    live_referred: int
    #: Those with an expert's label, and among them those whose decision is that label.
    confirmed: int
    right: int
    live_right: int
    both_right: int
    #: The confirmed numbers, the sums of the two versions' errors, and how often each was nearer.
    estimated: int
    error: float
    live_error: float
    nearer: int
    live_nearer: int


def shadow_reports(database: Database) -> list[ShadowReport]:
    """Returns a report for each shadow and each live version that it ran beside, oldest first."""
    shadow = shadow_answers.c
    counts = sa.and_(confirmations.c.key == cases.c.key, confirmations.c.number == cases.c.standing)
    pair = cases.c.model, shadow.version, shadow.digest, shadow.live_version
    said = shadow.decision, shadow.live_decision, confirmations.c.label
    alike = *pair, cases.c.model_digest, shadow.refer, shadow.live_refer, *said
    query = (
        sa.select(*alike, sa.func.count())
        .select_from(shadow_answers.join(cases).outerjoin(confirmations, counts))
        .group_by(*alike)
        .order_by(cases.c.model, sa.func.max(cases.c.updated))
    )
    totals: dict[tuple[Any, ...], Counter[str]] = {}
    with database.reading() as connection:
        described = connection.execute(models.select()).all()
        tasks = {digest: task_of(CaseModel.model_validate_json(text)) for digest, text in described}
        for *names, digest, refer, live_refer, own, live, label, count in connection.execute(query):
            # Not in SQL: whether two numbers count as the same is for their task to say.
            marks = {"inputs": 1, "referred": refer, "live_referred": live_refer}
            marks |= _marks(tasks[digest], own, live, label)
            key = tuple(names)
            totals[key] = totals.pop(key, Counter())  # The latest goes last.
            totals[key].update({name: count * mark for name, mark in marks.items()})
    return [
        ShadowReport._make((*names, *map(counted.__getitem__, ShadowReport._fields[len(names) :])))
        for names, counted in totals.items()
    ]


def _marks(task: Task, own: str, live: str, label: str | None) -> dict[str, Any]:
    """What one case adds to the fields of a report, from the two decisions and the expert's."""
    marks: dict[str, Any] = {"agreed": task.agree(own, live)}
    if label is None:
        return marks
    right, live_right = (task.agree(each, label) for each in (own, live))
    marks |= {"confirmed": 1, "right": right, "live_right": live_right}
    marks["both_right"] = right and live_right
    if not task.is_discrete:
        with suppress(ValueError):  # A shadow of another task gives no number.
            error, live_error = (abs(float(each) - float(label)) for each in (own, live))
            marks |= {"estimated": 1, "error": error, "live_error": live_error}
            marks |= {"nearer": error < live_error, "live_nearer": live_error < error}
    return marks
