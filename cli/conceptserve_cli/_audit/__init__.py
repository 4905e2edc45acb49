"""`conceptserve audit`: verifies audit logs, and exports their corrections."""

from ._verb import audit_command
