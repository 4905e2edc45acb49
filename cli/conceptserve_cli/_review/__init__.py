"""`conceptserve review`: a page on which an expert corrects answers."""

from ._verb import review_command
