"""The connection to a server: its channel, and when a call is tried again."""

from ._attempts import Attempts
from ._channel import DEFAULT_ADDRESS, MAX_MESSAGE_BYTES, Credentials, call_metadata, open_channel
