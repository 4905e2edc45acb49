"""The families that need no concept labels: they read phrases, or discover their concepts."""
