"""Takes a stream's message apart into its requests, even where it has to be refused."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._common import ConceptError, InvalidInputError
from conceptserve_server._call import without_frames
from conceptserve_server._queues import LimitError
from ._answers import parse
from ._raw_views import RawReviewRequest


class Refused(NamedTuple):
    """A request whose reply is this error."""

    id: str
    #: Its field of `ReviewRequest`, or empty if it has none that can be answered.
    kind: str
    error: ConceptError


Requests = Iterable[pb.ReviewRequest | Refused]


class Unpacked(NamedTuple):
    """What one message holds."""

    requests: Requests
    #: How many the message's bytes are divided among.
    shares: int = 1
    is_batch: bool = False


def unpack(content: bytes, batch_bytes: int) -> Unpacked:
    """Returns every request of a message, in order. One that does not parse is refused alone."""
    try:
        message = parse(pb.ReviewRequest, content)
    except ConceptError as error:
        return _salvage(content, batch_bytes, without_frames(error))
    if not (requests := message.batch.requests):
        return Unpacked((message,))
    if len(content) > batch_bytes:
        too_large = _too_large(len(content), batch_bytes)
        return Unpacked(_refused(message, too_large), len(requests), True)
    return Unpacked(requests, len(requests), True)


def refuse_unanswerable(request: pb.ReviewRequest) -> Iterator[Refused]:
    """Refuses a request of no kind, an empty batch, or a batch within a batch."""
    problem = "Batches do not nest." if request.batch.requests else "The message asks for nothing."
    error = InvalidInputError(
        f"{problem} Set `predict`, `intervene` or `counterfactual`, "
        "or a `batch` of one or more of those.",
        reason="MISSING_INPUT",
        field="request",
    )
    return _refused(request, error)


def _refused(request: pb.ReviewRequest, error: ConceptError) -> Iterator[Refused]:
    """Every request within a batch, and then the batch itself if it has an id to answer to."""
    for inner in request.batch.requests:
        yield from _refused(inner, error)
    if request.id or not request.batch.requests:
        kind = request.WhichOneof("request")
        yield Refused(request.id, "" if kind in (None, "batch") else str(kind), error)


def _salvage(content: bytes, batch_bytes: int, malformed: ConceptError) -> Unpacked:
    request_id, parts = _outline(content)
    if not parts:
        return Unpacked((Refused(request_id, "", malformed),))
    if len(content) > batch_bytes:
        too_large = _too_large(len(content), batch_bytes)
        return Unpacked(_refused_unparsed(content, too_large), len(parts), True)
    return Unpacked(_parsed_alone(parts, malformed), len(parts), True)


def _parsed_alone(parts: Iterable[bytes], malformed: ConceptError) -> Requests:
    for part in parts:
        try:
            yield pb.ReviewRequest.FromString(part)
        except DecodeError:
            yield from _refused_unparsed(part, malformed)


def _refused_unparsed(content: bytes, error: ConceptError, levels: int = 4) -> Iterator[Refused]:
    """As `_refused`. Each level copies the bytes below it, so only the top few are opened."""
    request_id, parts = _outline(content)
    for part in parts if levels else ():
        yield from _refused_unparsed(part, error, levels - 1)
    if request_id or not (parts and levels):
        yield Refused(request_id, "", error)


def _outline(content: bytes) -> tuple[str, Sequence[bytes]]:
    """A `ReviewRequest`'s id and the bytes of its batch's requests, as far as they can be read."""
    try:
        outline = RawReviewRequest.FromString(content)
    except DecodeError:
        return "", ()
    return outline.id.decode(errors="replace"), outline.batch.requests


def _too_large(size: int, limit: int) -> ConceptError:
    return LimitError(
        f"The batch has {size:,} bytes, and this server takes at most {limit:,}. "
        "Send a larger request in a message of its own.",
        reason="REQUEST_TOO_LARGE",
        field="batch",
        metadata={"limit": str(limit)},
    )
