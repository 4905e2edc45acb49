"""`conceptserve demo`: serves the built-in model, and corrects it."""

from ._bundle import DEMO_BUNDLE
from ._server import child_server
from ._verb import demo_command
