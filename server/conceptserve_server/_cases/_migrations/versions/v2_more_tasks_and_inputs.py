"""The same tables, which now also hold other tasks, measured concepts and other inputs.

The number alone keeps an earlier release, which would misread those rows, from opening the store.
"""

revision = "2"
down_revision = "1"


def upgrade() -> None:
    pass
