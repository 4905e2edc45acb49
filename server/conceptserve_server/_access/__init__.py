"""Who may call: API keys, roles, certificates, rate limits, and the keys that sign states."""

from ._callers import AccessControl, may_call
from ._key_files import WatchedFiles, read_audit_keys, read_state_keys
from ._tls import Certificates, read_certificates
