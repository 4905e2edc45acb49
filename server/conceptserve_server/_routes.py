"""Connects each RPC of `conceptserve.v1.ConceptService` to its method."""

from typing import Any

import grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._memory import Memory
from conceptserve_server._calls import unary_handler
from conceptserve_server._memory_service import MemoryService
from conceptserve_server._metrics import Metrics
from conceptserve_server._pools import Pools
from conceptserve_server._registry import Registry
from conceptserve_server._service import ConceptService
from conceptserve_server._settings import Settings
from conceptserve_server._stream import review_handler

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["ConceptService"].full_name


def routes(
    registry: Registry, memory: Memory | None, pools: Pools, settings: Settings, metrics: Metrics
) -> "grpc.GenericRpcHandler":
    """The methods, as gRPC takes them."""
    service = ConceptService(registry, memory, pools, settings, metrics)
    remembering = MemoryService(service, memory, pools.advisers)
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
    handlers = {
        rpc: unary_handler(rpc, getattr(pb, f"{rpc}Request"), method, metrics)
        for rpc, method in unary.items()
    }
    handlers["Review"] = review_handler(service, settings, metrics)
    return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)
