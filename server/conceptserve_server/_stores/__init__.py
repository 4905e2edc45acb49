"""What the server keeps on disk: the audit log and the memory of corrections."""

from ._audit import AuditLog
from ._audit_file import AuditError, Record, read_verified
from ._memory import Memory, MemoryEntry
