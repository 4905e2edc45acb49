"""Signals: reading each format, and bringing a recording to a model's channels and rate."""
