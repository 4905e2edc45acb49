"""The `conceptserve` command."""

from conceptserve_cli._app import main

__all__ = ["main"]
