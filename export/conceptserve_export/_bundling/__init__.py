"""Builds a bundle from a run, and checks it against PyTorch."""

from ._build import (
    Exported,
    Splits,
    build,
    checked_destination,
    export,
    manifest_of,
    model_name,
    splits_of,
)
