"""`conceptserve bench`: a load test of a running server."""

from ._verb import bench_command
