"""Serves /metrics, and /livez and /readyz for probes that cannot speak gRPC or TLS."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server

from conceptserve_server._process import Endpoint, port_unavailable


@contextmanager
def metrics_endpoint(
    endpoint: Endpoint, registry: CollectorRegistry, is_ready: Callable[[], bool]
) -> Iterator[Endpoint]:
    """Listens from a thread, inside the block. Yields the endpoint with its real port."""
    try:
        server, _ = start_http_server(endpoint.port, endpoint.host, registry)
    except OSError as error:
        raise port_unavailable(endpoint, "--metrics-port", error) from None
    metrics: Any = server.get_app()

    def answer(request: dict[str, Any], start: Any) -> Any:
        if (path := request.get("PATH_INFO")) not in ("/livez", "/readyz"):
            return metrics(request, start)
        status = "200 OK" if path == "/livez" or is_ready() else "503 Service Unavailable"
        start(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    server.set_app(answer)
    try:
        yield endpoint._replace(port=server.server_port)
    finally:
        server.shutdown()
        server.server_close()
