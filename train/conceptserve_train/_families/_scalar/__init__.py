"""Families in which each concept is one number."""
