"""No key, a wrong key, a foreign certificate and an altered state are refused on every RPC."""

import time
from contextlib import ExitStack

import grpc
import trustme

from conceptserve import Client
from conceptserve._transport._channel import open_channel
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1 import open_inference_pb2 as oip
from tests.support.certificates import issue
from tests.support.digits import CLEAN
from tests.support.servers import PATIENCE_S, server_process

KEY = "the-key-of-the-ward"
SERVICE = pb.DESCRIPTOR.services_by_name["ConceptService"]
OURS, THEIRS = f"/{SERVICE.full_name}/", "/inference.GRPCInferenceService/"
GUARDED = [
    *(OURS + method.name for method in SERVICE.methods),
    *(THEIRS + rpc for rpc in ("ModelInfer", "ModelReady", "ModelMetadata", "ServerMetadata")),
    *(THEIRS + rpc for rpc in ("ModelConfig", "RepositoryIndex")),
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
]
HEALTH = ["/grpc.health.v1.Health/Check", THEIRS + "ServerLive", THEIRS + "ServerReady"]
Code = grpc.StatusCode


def run(folder, seconds):
    authority = trustme.CA()
    ours, ward = issue(authority, folder, "127.0.0.1"), issue(authority, folder, "ward.test")
    stranger = issue(trustme.CA(), folder, "stranger.test") | {"tls_ca": ours["tls_ca"]}
    (folder / "keys").write_text(f"ward {KEY}\n")
    settings = {
        "tls_cert": ours["tls_cert"],
        "tls_key": ours["tls_key"],
        "tls_client_ca": ours["tls_ca"],
        "api_keys_file": folder / "keys",
        "state_key": "the key of the states",
        "memory": folder / "memory.db",
    }
    with ExitStack() as stack:
        server = stack.enter_context(server_process(**settings))
        trusted, *untrusted = (
            stack.enter_context(open_channel(grpc, server.address, credentials))
            for credentials in (ward, stranger, {"tls_ca": ours["tls_ca"]}, {})
        )
        state = (
            stack.enter_context(Client(server.address, api_key=KEY, **ward)).predict(CLEAN[0]).state
        )
        end, refused, rounds = time.monotonic() + seconds, 0, 0
        while not rounds or time.monotonic() < end:
            for rpc in GUARDED:
                assert _ask(trusted, rpc, key=KEY)[0] not in (
                    Code.UNAUTHENTICATED,
                    Code.UNAVAILABLE,
                )
                for key in (None, KEY[:-1], KEY + "x"):
                    assert _ask(trusted, rpc, key=key)[0] is Code.UNAUTHENTICATED, rpc
                for channel in untrusted:
                    assert _ask(channel, rpc, key=KEY)[0] is Code.UNAVAILABLE, rpc
                refused += 6
            assert {_ask(trusted, rpc)[0] for rpc in HEALTH} == {Code.OK}

            altered = bytearray(state)
            altered[4 + (97 + 31 * rounds) % (len(state) - 4)] ^= 1
            for given, expected in [(state, False), (bytes(altered), True)]:
                for rpc, request in _with_state(given):
                    said = _ask(trusted, rpc, request.SerializeToString(), KEY)[1]
                    assert (b"not signed with a key" in said) is expected, rpc
                    refused += expected
            rounds += 1
    return {"rpcs": len(GUARDED), "refused": refused}


def _ask(channel, rpc, request=b"", key=None):
    """The status, and all that came back. On the wire, every kind of RPC is a stream."""
    metadata = [("authorization", f"Bearer {key}")] if key else []
    call = channel.stream_stream(rpc)(iter([request]), metadata=metadata, timeout=PATIENCE_S)
    try:
        return Code.OK, b"".join(call)
    except grpc.RpcError as error:
        return error.code(), error.details().encode()


def _with_state(state):
    intervene = pb.InterveneRequest(state=state)
    counterfactual = pb.CounterfactualRequest(state=state, max_size=1)
    tensor = {"name": "state", "datatype": "BYTES", "contents": {"bytes_contents": [state]}}
    return [
        (OURS + "Intervene", intervene),
        (OURS + "Counterfactual", counterfactual),
        (OURS + "Remember", pb.RememberRequest(state=state)),
        (OURS + "Review", pb.ReviewRequest(intervene=intervene)),
        (OURS + "Review", pb.ReviewRequest(counterfactual=counterfactual)),
        (THEIRS + "ModelInfer", oip.InferRequest(inputs=[tensor])),
    ]
