"""HTTP: the API as JSON and the review desk on one port, and metrics and probes on another."""

from ._desk import PAGE_HEADERS, desk_routes
from ._probes import metrics_endpoint
from ._server import HttpServer
