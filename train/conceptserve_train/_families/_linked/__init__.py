"""Families in which correcting one concept moves others."""
