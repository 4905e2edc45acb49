"""How both clients set up their gRPC channel."""

import ipaddress

DEFAULT_ADDRESS = "localhost:50051"
# The most that a server can be set to take. Its own limit is usually lower, and it says so.
MAX_MESSAGE_BYTES = 1 << 30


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
