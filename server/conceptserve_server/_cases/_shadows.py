"""Sets a shadow version's stored answers beside the live version's, and beside the experts'."""

from operator import add
from typing import Any, NamedTuple

import sqlalchemy as sa

from conceptserve_runtime._decision import task_of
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
    totals: dict[tuple[Any, ...], list[int]] = {}
    with database.reading() as connection:
        described = connection.execute(models.select()).all()
        tasks = {digest: task_of(CaseModel.model_validate_json(text)) for digest, text in described}
        for *names, digest, refer, live_refer, own, live, label, count in connection.execute(query):
            # Not in SQL: whether two numbers count as the same is for their task to say.
            agree, is_confirmed = tasks[digest].agree, label is not None
            right, live_right = (is_confirmed and agree(each, label) for each in (own, live))
            marks = True, agree(own, live), refer, live_refer, is_confirmed, right, live_right
            marks_by_count = [count * bool(mark) for mark in (*marks, right and live_right)]
            before = totals.pop(tuple(names), [0] * len(marks_by_count))  # The latest goes last.
            totals[tuple(names)] = list(map(add, before, marks_by_count))
    return [ShadowReport._make((*names, *counted)) for names, counted in totals.items()]
