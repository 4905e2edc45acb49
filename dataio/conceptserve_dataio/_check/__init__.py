"""Lists every problem of a data folder at once."""

from ._folder import check_data
