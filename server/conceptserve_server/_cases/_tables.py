"""The tables as they are now. A change here needs a migration, and a sample in tests/formats.

Times are microseconds since 1970, and arrays are little-endian float32.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

#: The migrations that lead to these tables. A store goes from the first to the second only when
#: it gets a case that needs it, so that until then an earlier release can still open it.
REVISIONS = ("1", "2")

metadata = MetaData()

models = Table(
    "case_models",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("description", Text, nullable=False),  # A `CaseModel`, in JSON.
)

cases = Table(
    "cases",
    metadata,
    Column("key", Text, primary_key=True),
    Column("case_id", Text, nullable=False, index=True),
    Column("model", Text, nullable=False),
    Column("input_digest", Text, nullable=False),
    Column("created", BigInteger, nullable=False, index=True),
    Column("status", Integer, nullable=False),
    Column("standing", Integer, nullable=False),
    # Its last Predict while it is open, and then its last confirmation. Its age counts from here.
    Column("updated", BigInteger, nullable=False),
    Column("caller", Text, nullable=False),
    Column("model_digest", Text, nullable=False),
    # The decision's probability, less 1 if the case was referred.
    Column("certainty", Double, nullable=False),
    Column("answer", Text, nullable=False),
    Column("probabilities", LargeBinary, nullable=False),  # The classes', then the concepts'.
    # The large ones come last, so that SQLite need not pass through them to list the rest.
    Column("input_form", Text, nullable=False),
    Column("state", LargeBinary, nullable=False),
    Column("input", LargeBinary, nullable=False),
    Index("ix_cases_age", "status", "updated"),
)

confirmations = Table(
    "case_confirmations",
    metadata,
    Column("key", Text, ForeignKey(cases.c.key, ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("label", Text, nullable=False),
    Column("corrections", Text, nullable=False),
    Column("stated", Text, nullable=False),
    Column("reviewer", Text, nullable=False),
    Column("created", BigInteger, nullable=False),
)

shadow_answers = Table(
    "case_shadow_answers",
    metadata,
    Column("key", Text, ForeignKey(cases.c.key, ondelete="CASCADE"), primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("version", Text, nullable=False),
    Column("decision", Text, nullable=False),
    Column("refer", Boolean, nullable=False),
    Column("live_version", Text, nullable=False),
    Column("live_decision", Text, nullable=False),
    Column("live_refer", Boolean, nullable=False),
)

memory = Table(
    "case_memory",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("model", Text, nullable=False),
    Column("model_id", Text, nullable=False),
    Column("input_digest", Text, nullable=False),
    Column("case_id", Text, nullable=False),
    Column("corrections", Text, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("embedding", LargeBinary, nullable=False),
    UniqueConstraint("model_id", "input_digest", name="uq_case_memory_input"),
)

# Hashes of what must not come back: erased case ids, and entries that were taken from a file.
marks = Table(
    "case_marks",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("created", BigInteger, nullable=False),
)
