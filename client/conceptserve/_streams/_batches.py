"""Packs a stream's requests into messages that fit the server's limits, and unpacks replies."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from conceptserve.v1 import concept_service_pb2 as pb

# The most that protobuf puts before a nested message: its tag and its length.
_FRAMING_BYTES = 6


class Limits(NamedTuple):
    """The most bytes that a server takes in a batch, and in any message, of a stream."""

    #: 0 if it takes no batch.
    batch: int = 0
    #: 0 if it does not say.
    message: int = 0


def stream_limits(metadata: Iterable[tuple[str, Any]] | None) -> Limits:
    """Reads the limits from a stream's headers."""
    headers = dict(tuple(metadata or ()))
    return Limits(*(int(headers.get(f"conceptserve-{name}-bytes", 0)) for name in Limits._fields))


def most_in_a_batch(in_flight: int) -> int:
    """Returns the batch size: half, so the server works while the caller reads the other half."""
    return -(-in_flight // 2)


def packed(
    requests: Sequence[pb.ReviewRequest], limit: int, in_flight: int
) -> Iterator[pb.ReviewRequest]:
    """Packs requests, in order, into messages of at most `limit` bytes unless one is larger."""
    if len(requests) < 2 or not limit:
        yield from requests
        return
    start, size, most = 0, _FRAMING_BYTES, most_in_a_batch(in_flight)
    for index, request in enumerate(requests):
        own = _FRAMING_BYTES + request.ByteSize()
        if index > start and (size + own > limit or index - start >= most):
            yield _as_one(requests[start:index])
            start, size = index, _FRAMING_BYTES
        size += own
    yield _as_one(requests[start:])


def unpacked(reply: pb.ReviewResponse) -> Sequence[pb.ReviewResponse]:
    """Returns the replies that one message holds."""
    return reply.batch.responses or (reply,)


def _as_one(requests: Sequence[pb.ReviewRequest]) -> pb.ReviewRequest:
    return requests[0] if len(requests) == 1 else pb.ReviewRequest(batch={"requests": requests})
