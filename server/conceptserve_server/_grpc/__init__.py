"""gRPC: turns each RPC into a call of the service, and its result into a reply."""

from ._server import GrpcServer
