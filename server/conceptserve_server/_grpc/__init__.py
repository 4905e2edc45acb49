"""gRPC: turns each RPC into a call of the service, and its result into a reply.

HTTP carries the same messages, so it is offered the unary RPCs' methods and their errors.
"""

from ._answers import parse
from ._context import error_details, error_message
from ._routes import SERVICE, Route, unary_routes
from ._server import GrpcServer
