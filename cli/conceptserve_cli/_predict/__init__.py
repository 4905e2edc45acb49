"""`conceptserve predict`: answers from a server or a bundle."""

from ._verb import predict_command
