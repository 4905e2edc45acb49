"""Families that answer through logic rules."""
