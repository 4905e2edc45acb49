"""Alembic's scripts, which bring a database of any earlier release up to `_tables`."""
