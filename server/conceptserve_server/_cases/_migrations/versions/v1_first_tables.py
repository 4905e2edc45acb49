"""The first tables. A released migration never changes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _case_key() -> sa.Column[str]:
    case = sa.ForeignKey("cases.key", ondelete="CASCADE")
    return sa.Column("key", sa.Text, case, primary_key=True)


def upgrade() -> None:
    op.create_table(
        "case_models",
        sa.Column("digest", sa.Text, primary_key=True),
        *_required(sa.Text, "description"),
    )
    op.create_table(
        "cases",
        sa.Column("key", sa.Text, primary_key=True),
        *_required(sa.Text, "case_id", "model", "input_digest"),
        *_required(sa.BigInteger, "created"),
        *_required(sa.Integer, "status", "standing"),
        *_required(sa.BigInteger, "updated"),
        *_required(sa.Text, "caller", "model_digest"),
        *_required(sa.Double, "certainty"),
        *_required(sa.Text, "answer"),
        *_required(sa.LargeBinary, "probabilities"),
        *_required(sa.Text, "input_form"),
        *_required(sa.LargeBinary, "state", "input"),
    )
    op.create_index("ix_cases_case_id", "cases", ["case_id"])
    op.create_index("ix_cases_created", "cases", ["created"])
    op.create_index("ix_cases_age", "cases", ["status", "updated"])
    op.create_table(
        "case_confirmations",
        _case_key(),
        sa.Column("number", sa.Integer, primary_key=True),
        *_required(sa.Text, "label", "corrections", "stated", "reviewer"),
        *_required(sa.BigInteger, "created"),
    )
    op.create_table(
        "case_shadow_answers",
        _case_key(),
        sa.Column("digest", sa.Text, primary_key=True),
        *_required(sa.Text, "version", "decision", "live_version", "live_decision"),
        *_required(sa.Boolean, "refer", "live_refer"),
    )
    op.create_table(
        "case_memory",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(sa.Text, "model", "model_id", "input_digest", "case_id", "corrections"),
        *_required(sa.BigInteger, "created"),
        *_required(sa.LargeBinary, "embedding"),
        sa.UniqueConstraint("model_id", "input_digest", name="uq_case_memory_input"),
    )
    op.create_table(
        "case_marks",
        sa.Column("digest", sa.Text, primary_key=True),
        *_required(sa.BigInteger, "created"),
    )
