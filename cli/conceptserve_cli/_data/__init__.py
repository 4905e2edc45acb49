"""`conceptserve data`: checks a data folder, makes one, or gives it more concept labels."""

from ._verb import data_command
