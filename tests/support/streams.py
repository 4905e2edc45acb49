"""Messages of a Review stream, and a server whose replies a test makes up."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_server._grpc._advice import correction_messages


def correction(request_id, state, said=(), **fields):
    asked = {"state": state, "corrections": correction_messages(dict(said)), **fields}
    return pb.ReviewRequest(id=str(request_id), intervene=asked)


def batch(*requests, request_id=""):
    return pb.ReviewRequest(id=request_id, batch={"requests": requests})


@contextmanager
def mock_server(review, headers=()):
    """The address of a loopback server. `review` takes a stream's messages and yields replies."""

    def handle(requests, context):
        context.send_initial_metadata([("conceptserve-stream", "open"), *dict(headers).items()])
        yield from review(requests)

    handler = grpc.stream_stream_rpc_method_handler(
        handle, pb.ReviewRequest.FromString, pb.ReviewResponse.SerializeToString
    )
    routes = {"Review": handler}
    service = grpc.method_handlers_generic_handler("conceptserve.v1.ConceptService", routes)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()
