"""Connects each RPC of `conceptserve.v1.ConceptService` to its method."""

from typing import Any, NamedTuple

import grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_server._call import Call
from conceptserve_server._service import (
    PredictRequest,
    ReviewOptions,
    Service,
    describe_caller,
    describe_model,
    find_model,
    forget,
    list_memory,
    list_models,
    preview,
    remember,
)
from ._advice import entry_message
from ._answers import (
    Method,
    batch_predict_rpc,
    counterfactual_rpc,
    intervene_rpc,
    predict_rpc,
    read_corrections,
    read_pixels_message,
    read_signal_message,
    unary_handler,
)
from ._cases import confirm_case_rpc, erase_case_rpc, get_case_rpc, list_cases_rpc
from ._stream import ReviewStreams

SERVICE = pb.DESCRIPTOR.services_by_name["ConceptService"]
SERVICE_NAME: str = SERVICE.full_name


class Route(NamedTuple):
    """A unary RPC: the classes of its request and its reply, and the method that answers it."""

    types: tuple[Any, Any]
    method: Method


def concept_service_routes(service: Service, streams: ReviewStreams) -> "grpc.GenericRpcHandler":
    """Returns the handlers, as gRPC takes them."""
    handlers: dict[str, Any] = {"Review": grpc.stream_stream_rpc_method_handler(streams.handle)}
    for rpc, route in unary_routes().items():
        handlers[rpc] = unary_handler(service, rpc, *route)
    return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)


def unary_routes() -> dict[str, Route]:
    """Returns every unary RPC, by name."""
    methods: dict[str, Method] = {
        "Predict": predict_rpc,
        "BatchPredict": batch_predict_rpc,
        "Intervene": intervene_rpc,
        "Counterfactual": counterfactual_rpc,
        "GetModel": _get_model,
        "ListModels": _list_models,
        "Preview": _preview,
        "GetCaller": _get_caller,
        "Remember": _remember,
        "ListMemoryEntries": _list_memory,
        "DeleteMemoryEntry": _forget,
        "ConfirmCase": confirm_case_rpc,
        "GetCase": get_case_rpc,
        "ListCases": list_cases_rpc,
        "EraseCase": erase_case_rpc,
    }
    return {
        rpc: Route((getattr(pb, f"{rpc}Request"), getattr(pb, f"{rpc}Response")), method)
        for rpc, method in methods.items()
    }


async def _get_model(service: Service, request: pb.GetModelRequest, reply: Any, call: Call) -> None:
    model = find_model(service, request.name, request.version, call)
    reply.model.CopyFrom(pb.Model(**describe_model(service, model)))


async def _list_models(
    service: Service, request: pb.ListModelsRequest, reply: Any, _: Call
) -> None:
    models, reply.next_page_token = list_models(service, request.page_size, request.page_token)
    reply.models.extend(pb.Model(**describe_model(service, model)) for model in models)


async def _preview(service: Service, request: pb.PreviewRequest, reply: Any, call: Call) -> None:
    asked = PredictRequest(request.model, request.version, ReviewOptions())
    asked.frame = request.frame if request.HasField("frame") else None
    if request.HasField("pixels"):
        asked.image = read_pixels_message(request.pixels)
    elif request.HasField("image"):
        asked.image = request.image
    elif request.HasField("signal"):
        asked.signal = read_signal_message(request.signal)
    elif request.HasField("graph"):
        asked.graph = request.graph
    reply.png, nodes = await preview(service, asked, call)
    reply.nodes.extend(pb.DrawnNode(**node._asdict()) for node in nodes)


async def _get_caller(service: Service, request: Any, reply: Any, call: Call) -> None:
    reply.CopyFrom(pb.GetCallerResponse(**describe_caller(call, SERVICE.methods_by_name)))


async def _remember(service: Service, request: pb.RememberRequest, reply: Any, call: Call) -> None:
    entry = await remember(service, request.state, read_corrections(request.corrections), call)
    reply.entry.CopyFrom(entry_message(entry))


async def _list_memory(
    service: Service, request: pb.ListMemoryEntriesRequest, reply: Any, call: Call
) -> None:
    page = request.page_size, request.page_token
    entries, reply.next_page_token = await list_memory(service, request.model, *page, call)
    reply.entries.extend(map(entry_message, entries))


async def _forget(
    service: Service, request: pb.DeleteMemoryEntryRequest, _: Any, call: Call
) -> None:
    await forget(service, request.id, call)
