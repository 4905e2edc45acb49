"""Takes the ports, or says why they cannot be had."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from conceptserve_runtime._common import PreconditionError


class Endpoint(NamedTuple):
    """A numeric address and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def resolve_host(host: str, port: int) -> Endpoint:
    """Picks one address for `host`. Given several, gRPC is content if any one is free."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise PreconditionError(
            f"Cannot listen on {host!r}: {error}. Check --host.", reason="PORT_UNAVAILABLE"
        ) from None
    ipv4_first = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return Endpoint(str(ipv4_first[4][0]), port)


@contextmanager
def reserved(endpoint: Endpoint, flag: str = "--port") -> Iterator[Endpoint]:
    """Holds a free port, without listening, where only workers that share it can bind."""
    with socket.socket(socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET) as holder:
        # While binding, pass over a previous run's closing connections but not a live server.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind(endpoint)
        except OSError as error:
            raise port_unavailable(endpoint, flag, error) from None
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        if hasattr(socket, "SO_REUSEPORT"):
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        yield endpoint._replace(port=holder.getsockname()[1])


def port_unavailable(endpoint: Endpoint, flag: str, error: OSError) -> PreconditionError:
    """Makes the error for a port that cannot be bound, naming the flag to change."""
    flag = "--host" if error.errno == errno.EADDRNOTAVAIL else flag
    return PreconditionError(
        f"Cannot listen on {endpoint}: {error.strerror}. Choose another with {flag}.",
        reason="PORT_UNAVAILABLE",
    )
