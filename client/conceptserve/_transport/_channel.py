"""Sets up a client's gRPC channel, and decides when a failed call is tried again."""

import ipaddress
import os
import random
import time
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any, TypedDict

import grpc

from conceptserve._results import invalid, read_failure

DEFAULT_ADDRESS = "localhost:50051"
# The most that a server can be set to take. Its own limit is usually lower, and it says so.
MAX_MESSAGE_BYTES = 1 << 30
# A repeated call leaves the server as one call would. A server that is shutting down cancels the
# calls that it had not yet begun.
_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 2.0
# Together they leave a call that meets a dead connection a third of the default timeout.
_PING_INTERVAL_MS = 10_000
_PING_TIMEOUT_MS = 10_000


class Credentials(TypedDict, total=False):
    """The keywords that secure a client's connection, which `Client` describes."""

    api_key: str | None
    tls: bool
    tls_ca: str | os.PathLike[str] | None
    tls_cert: str | os.PathLike[str] | None
    tls_key: str | os.PathLike[str] | None


def open_channel(api: Any, address: str, credentials: Credentials) -> Any:
    """Opens a channel of `api`, which is `grpc` or `grpc.aio`."""
    if unknown := credentials.keys() - Credentials.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    paths = credentials.get("tls_ca"), credentials.get("tls_key"), credentials.get("tls_cert")
    if not (credentials.get("tls") or any(paths)):
        return api.insecure_channel(address, channel_options(address))
    if bool(paths[1]) != bool(paths[2]):
        raise invalid("`tls_cert` and `tls_key` go together.", "INVALID_CREDENTIALS")
    secured = grpc.ssl_channel_credentials(*(_read_pem(path) if path else None for path in paths))
    return api.secure_channel(address, secured, channel_options(address))


def call_metadata(credentials: Credentials) -> tuple[tuple[str, str], ...] | None:
    """Returns the headers that go with every call: the API key, if there is one."""
    # A key that was read from a file may still have the file's byte-order mark.
    if not (key := (credentials.get("api_key") or "").removeprefix("\ufeff").strip()):
        return None
    if not (key.isascii() and key.isprintable()):
        raise invalid("An API key is one line of ASCII characters.", "INVALID_CREDENTIALS")
    return (("authorization", f"Bearer {key}"),)


def _read_pem(path: str | os.PathLike[str]) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise invalid(f"{path} cannot be read: {error.strerror}.", "INVALID_CREDENTIALS") from None
    if b"-----BEGIN" not in content:
        message = f"{path} is not a PEM file, or is not saved as UTF-8 or ASCII."
        raise invalid(message, "INVALID_CREDENTIALS")
    return content.replace(BOM_UTF8, b"")  # gRPC would pass over the certificate after one.


def channel_options(address: str) -> list[tuple[str, int]]:
    """Returns the options of a channel to `address`."""
    return [
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        # Channels would otherwise share one connection, and so all reach the same worker.
        ("grpc.use_local_subchannel_pool", 1),
        # Notices a restarted server within the default retries; gRPC would wait up to 2 minutes.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        # Finds a connection that was dropped without a word. It pings between calls too, since a
        # short call ends before its ping is missed.
        ("grpc.keepalive_time_ms", _PING_INTERVAL_MS),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        # Which of these two limits the wait for a ping's answer depends on gRPC's release.
        ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
        ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
        # gRPC honours `https_proxy` even for this machine's own address.
        ("grpc.enable_http_proxy", int(not _is_loopback(address))),
    ]


def _is_loopback(address: str) -> bool:
    endpoint = address.rpartition("/")[2]  # Drops a scheme such as "dns:///".
    host = endpoint.rpartition(":")[0].strip("[]") or endpoint
    try:
        parsed = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return parsed.is_loopback or parsed.is_unspecified


class RetryState:
    """The retries and the backoff of one call, whose tries share one deadline."""

    def __init__(self, address: str, timeout: float, retries: int) -> None:
        self._address = address
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._retries_left = retries
        self._backoff = _FIRST_PAUSE_S

    def seconds_left(self) -> float:
        """Returns the time until the deadline."""
        return self._deadline - time.monotonic()

    def pause_after(self, failure: grpc.RpcError) -> float:
        """Returns the seconds to wait before the next try, or raises if there is none."""
        error = read_failure(failure, self._address, self._timeout)
        # Only a delay tells overload from an oversized message, or a version that this replica
        # is about to load from one that is gone.
        asked = error.retry_delay
        pause = max(asked or 0, self._backoff) * random.uniform(1, 1.25)
        can_wait = self._retries_left > 0 and pause < self.seconds_left()
        if not (can_wait and (asked is not None or error.code in _TRANSIENT)):
            raise error from None
        self._retries_left -= 1
        self._backoff = min(2 * self._backoff, _LONGEST_PAUSE_S)
        return pause
