"""`conceptserve review`: the review desk, in front of a server that offers only gRPC."""

from ._verb import review_command
