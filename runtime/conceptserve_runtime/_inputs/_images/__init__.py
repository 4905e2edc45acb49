"""Decodes and resizes pictures, the same way for training, evaluation and serving."""
