"""Makes a bundle from a checkpoint of the CEM authors' code."""

from ._importer import import_checkpoint
