"""Sets a shadow version's stored answers beside the live version's, and beside the experts'."""

from typing import NamedTuple

import sqlalchemy as sa

from ._database import Database
from ._tables import cases, confirmations, shadow_answers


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
    shadow, label = shadow_answers.c, confirmations.c.label
    counts = sa.and_(confirmations.c.key == cases.c.key, confirmations.c.number == cases.c.standing)
    pair = cases.c.model, shadow.version, shadow.digest, shadow.live_version
    conditions = (
        shadow.decision == shadow.live_decision,
        shadow.refer,
        shadow.live_refer,
        label.is_not(None),
        shadow.decision == label,
        shadow.live_decision == label,
        sa.and_(shadow.decision == label, shadow.live_decision == label),
    )
    query = (
        sa.select(*pair, sa.func.count(), *(sa.func.count().filter(each) for each in conditions))
        .select_from(shadow_answers.join(cases).outerjoin(confirmations, counts))
        .group_by(*pair)
        .order_by(cases.c.model, sa.func.max(cases.c.updated))
    )
    with database.reading() as connection:
        return [ShadowReport(*row) for row in connection.execute(query)]
