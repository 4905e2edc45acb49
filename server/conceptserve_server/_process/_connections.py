"""Asks Linux how many bytes have come in on this process's connections."""

import socket
import struct
import sys
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from ._ports import Endpoint

# `tcpi_bytes_received`, in the kernel's `struct tcp_info`.
_BYTES_RECEIVED = struct.Struct("128xQ")


class ConnectionMeter:
    """Reads the counters of sockets that gRPC owns. It finds them among the open files."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def received(self, connections: Set[str]) -> dict[str, int]:
        """Returns each open connection's bytes so far. Other systems than Linux give none."""
        found: dict[str, int] = {}
        if sys.platform == "linux":
            wanted = {unquote(each).partition(":")[2]: each for each in connections}
            known = filter(None, map(self._descriptors.get, wanted))
            counts = dict(filter(None, map(self._read, known)))
            if wanted.keys() - counts.keys():
                self._descriptors = {}
                with suppress(OSError):
                    files = [int(each.name) for each in Path("/proc/self/fd").iterdir()]
                    counts = dict(filter(None, map(self._read, files)))
            found = {each: counts[peer] for peer, each in wanted.items() if peer in counts}
        return found

    def _read(self, descriptor: int) -> tuple[str, int] | None:
        """The peer and the count, if the file is a TCP connection."""
        with suppress(OSError, ValueError, struct.error):
            borrowed = socket.socket(fileno=descriptor)
            try:
                info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
                host, port, *_ = borrowed.getpeername()
            finally:
                borrowed.detach()
            peer = str(Endpoint(host.removeprefix("::ffff:"), port))
            self._descriptors[peer] = descriptor
            return peer, _BYTES_RECEIVED.unpack_from(info)[0]
        return None
