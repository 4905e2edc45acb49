"""HTTP: the API as JSON on one port, and the metrics page and the health probes on another."""

from ._probes import metrics_endpoint
from ._server import HttpServer
