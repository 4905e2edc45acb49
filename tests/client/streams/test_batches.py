from hypothesis import given
from hypothesis import strategies as st

from conceptserve._streams._batches import packed
from conceptserve.v1 import concept_service_pb2 as pb


@given(st.lists(st.integers(0, 300), max_size=12), st.integers(0, 1000), st.integers(0, 12))
def test_packing_keeps_every_request_in_order_and_every_batch_in_bounds(sizes, limit, sent):
    requests = [
        pb.ReviewRequest(id=str(n), predict={"image": bytes(size)}) for n, size in enumerate(sizes)
    ]
    messages = list(packed(requests, limit, sent + len(requests)))

    assert [r for message in messages for r in message.batch.requests or [message]] == requests
    assert all(message.ByteSize() <= limit for message in messages if message.HasField("batch"))
    if len(requests) > 1 and sum(sizes) + 25 * len(sizes) <= limit:
        assert len(messages) == (1 if sent >= len(requests) - 1 else 2)
