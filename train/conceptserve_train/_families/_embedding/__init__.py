"""Families in which each concept is a vector."""
