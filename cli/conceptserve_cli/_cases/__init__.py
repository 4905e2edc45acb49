"""`conceptserve cases`: exports and erases stored cases, and reports on shadow versions."""

from ._verb import cases_command
