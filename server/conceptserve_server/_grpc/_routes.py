"""Connects each RPC of `conceptserve.v1.ConceptService` to its method."""

from typing import Any

import grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_server._call import Call
from conceptserve_server._service import (
    Service,
    describe_model,
    find_model,
    forget,
    list_memory,
    list_models,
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
    unary_handler,
)
from ._stream import ReviewStreams

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["ConceptService"].full_name


def concept_service_routes(service: Service, streams: ReviewStreams) -> "grpc.GenericRpcHandler":
    """Returns the handlers, as gRPC takes them."""
    unary: dict[str, Method] = {
        "Predict": predict_rpc,
        "BatchPredict": batch_predict_rpc,
        "Intervene": intervene_rpc,
        "Counterfactual": counterfactual_rpc,
        "GetModel": _get_model,
        "ListModels": _list_models,
        "Remember": _remember,
        "ListMemoryEntries": _list_memory,
        "DeleteMemoryEntry": _forget,
    }
    handlers: dict[str, Any] = {"Review": grpc.stream_stream_rpc_method_handler(streams.handle)}
    for rpc, method in unary.items():
        types = getattr(pb, f"{rpc}Request"), getattr(pb, f"{rpc}Response")
        handlers[rpc] = unary_handler(service, rpc, types, method)
    return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)


async def _get_model(service: Service, request: pb.GetModelRequest, reply: Any, call: Call) -> None:
    model = find_model(service, request.name, request.version, call)
    reply.model.CopyFrom(pb.Model(**describe_model(service, model)))


async def _list_models(
    service: Service, request: pb.ListModelsRequest, reply: Any, _: Call
) -> None:
    models, reply.next_page_token = list_models(service, request.page_size, request.page_token)
    reply.models.extend(pb.Model(**describe_model(service, model)) for model in models)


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
