"""What the server keeps on disk: the audit log, the memory file, and the form of a stored case."""

from ._audit import AuditLog
from ._audit_file import AuditError, Record, read_verified
from ._case_records import (
    AnsweredCase,
    Case,
    CaseModel,
    CasePage,
    CaseQuery,
    CaseStatus,
    Confirmation,
    Erased,
    case_key,
)
from ._memory import MOST_RECALLED, Memory, MemoryEntry, closest, embedding_of, entry_not_found
