"""What the server keeps on disk: the audit log and the memory of corrections."""

from ._audit_file import AuditError, Record, append, read_verified
from ._memory import Entry, Memory
