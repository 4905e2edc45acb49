"""Takes the ports, or says why they cannot be had."""

import errno
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, start_http_server

from conceptserve_runtime._common import PreconditionError


class Endpoint(NamedTuple):
    """A numeric address and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def resolve(host: str, port: int) -> Endpoint:
    """One address for `host`. Given several, gRPC is content if any one of them is free."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise PreconditionError(
            f"Cannot listen on {host!r}: {error}. Check --host.", reason="PORT_UNAVAILABLE"
        ) from None
    ipv4_first = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return Endpoint(str(ipv4_first[4][0]), port)


@contextmanager
def reserved(endpoint: Endpoint) -> Iterator[Endpoint]:
    """Holds a free gRPC port, without listening, where only workers that share it can bind."""
    with socket.socket(socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET) as holder:
        # While binding, pass over a previous run's closing connections but not a live server.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind(endpoint)
        except OSError as error:
            raise _unavailable(endpoint, "--port", error) from None
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        if hasattr(socket, "SO_REUSEPORT"):
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        yield endpoint._replace(port=holder.getsockname()[1])


def require_free(endpoint: Endpoint) -> None:
    """Raises with the cause, which gRPC's own failure to bind would leave out."""
    with reserved(endpoint):
        pass


@contextmanager
def metrics_endpoint(
    endpoint: Endpoint, registry: CollectorRegistry, is_ready: Callable[[], bool]
) -> Iterator[Endpoint]:
    """Serves /metrics from a thread, and /livez and /readyz for probes that cannot do TLS."""
    try:
        server, _ = start_http_server(endpoint.port, endpoint.host, registry)
    except OSError as error:
        raise _unavailable(endpoint, "--metrics-port", error) from None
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


def _unavailable(endpoint: Endpoint, flag: str, error: OSError) -> PreconditionError:
    flag = "--host" if error.errno == errno.EADDRNOTAVAIL else flag
    return PreconditionError(
        f"Cannot listen on {endpoint}: {error.strerror}. Choose another with {flag}.",
        reason="PORT_UNAVAILABLE",
    )
