"""How both clients set up their gRPC channel."""

import ipaddress
import os
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any, TypedDict

import grpc

from conceptserve._results import invalid

DEFAULT_ADDRESS = "localhost:50051"
# The most that a server can be set to take. Its own limit is usually lower, and it says so.
MAX_MESSAGE_BYTES = 1 << 30


class Credentials(TypedDict, total=False):
    """How a client secures its connection, and proves who it is."""

    #: Sent with every call. Without TLS it can be read on the way.
    api_key: str | None
    #: Use TLS, trusting gRPC's public authorities. Any of the files below implies it.
    tls: bool
    #: A PEM file of the authorities to trust in their place.
    tls_ca: str | os.PathLike[str] | None
    #: PEM files of the client's own certificate and key, for mutual TLS.
    tls_cert: str | os.PathLike[str] | None
    tls_key: str | os.PathLike[str] | None


def open_channel(api: Any, address: str, credentials: Credentials) -> Any:
    """A channel of `api`, which is `grpc` or `grpc.aio`."""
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
    """What goes with every call."""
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
    """The options of a channel to `address`."""
    return [
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        # Channels would otherwise share one connection, and so all reach the same worker.
        ("grpc.use_local_subchannel_pool", 1),
        # Notices a restarted server within the default retries; gRPC would wait up to 2 minutes.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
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
