"""Connects each RPC to its method. Every one but health goes through `Calls`."""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_server._call import Call
from conceptserve_server._calls import Calls
from conceptserve_server._memory_service import MemoryService
from conceptserve_server._service import ConceptService
from conceptserve_server._stream import ReviewStreams

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["ConceptService"].full_name
_WITH_INPUTS = ("Predict", "BatchPredict")


def routes(
    service: ConceptService, remembering: MemoryService, streams: ReviewStreams, calls: Calls
) -> "grpc.GenericRpcHandler":
    """The methods of `conceptserve.v1.ConceptService`, as gRPC takes them."""
    unary: dict[str, Any] = {
        "Predict": service.predict,
        "Intervene": service.intervene,
        "Counterfactual": service.counterfactual,
        "BatchPredict": service.batch_predict,
        "GetModel": service.get_model,
        "ListModels": service.list_models,
        "Remember": remembering.remember,
        "ListMemoryEntries": remembering.list_entries,
        "DeleteMemoryEntry": remembering.delete_entry,
    }
    handlers = {}
    for rpc, method in unary.items():
        gate = calls.inputs if rpc in _WITH_INPUTS else calls.others
        handlers[rpc] = calls.unary_handler(rpc, getattr(pb, f"{rpc}Request"), method, gate)
    handlers["Review"] = grpc.stream_stream_rpc_method_handler(streams.handle)
    return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)


def add_reflection(server: grpc.aio.Server, calls: Calls) -> None:
    """Describes the API to those who may call it."""
    names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    describe = reflection.aio.ReflectionServicer(names).ServerReflectionInfo

    class Guarded:
        async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:
            await calls.require_caller(Call("Reflection", context))
            async for reply in describe(requests, context):
                yield reply

    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(Guarded(), server)
