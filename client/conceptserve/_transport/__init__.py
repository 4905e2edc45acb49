"""The connection to a server: its channel, and when a call is tried again."""

from ._channel import (
    DEFAULT_ADDRESS,
    MAX_MESSAGE_BYTES,
    Credentials,
    RetryState,
    call_metadata,
    open_channel,
)
