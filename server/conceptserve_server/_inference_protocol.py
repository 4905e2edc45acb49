"""The Open Inference Protocol (KServe v2), as a translation to Predict and Intervene."""

import json
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1 import open_inference_pb2 as oip
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import ConceptError, quoted
from conceptserve_runtime._inputs import input_kind
from conceptserve_server._call import Call
from conceptserve_server._calls import Calls
from conceptserve_server._inference_tensors import invalid_tensor, pack_strings, read_request
from conceptserve_server._registry import Registry
from conceptserve_server._service import ConceptService

SERVICE_NAME = "inference.GRPCInferenceService"


class InferenceProtocol:
    """One input or one state a call."""

    def __init__(
        self, service: ConceptService, registry: Registry, is_ready: Callable[[], bool]
    ) -> None:
        self._service = service
        self._registry = registry
        self._is_ready = is_ready

    def routes(self, calls: Calls) -> "grpc.GenericRpcHandler":
        """ServerLive and ServerReady are this protocol's health, and so are open to all."""
        handlers = {
            rpc: calls.unary_handler(rpc, request_type, method, gate)  # type: ignore[arg-type]
            for rpc, request_type, method, gate in [
                ("ModelInfer", oip.InferRequest, self._infer, calls.inputs),
                ("ModelReady", oip.InferModelQuery, self._model_ready, calls.others),
                ("ModelMetadata", oip.InferModelQuery, self._model_metadata, calls.others),
                ("ServerMetadata", oip.InferServerQuery, self._server_metadata, calls.others),
            ]
        }
        handlers["ServerLive"] = _verdict_handler(lambda: True)
        handlers["ServerReady"] = _verdict_handler(self._is_ready)
        return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)

    async def _infer(self, request: oip.InferRequest, call: Call) -> oip.InferResponse:
        wanted = [each.name for each in request.outputs] or list(_OUTPUTS)
        if unknown := set(wanted).difference(_OUTPUTS):
            raise invalid_tensor(f"There is no output {quoted(min(unknown))}", "outputs")
        native = read_request(request)
        if isinstance(native, pb.InterveneRequest):
            state, answer = native.state, (await self._service.intervene(native, call)).prediction
        else:
            first = await self._service.predict(native, call)
            state, answer = first.state, first.prediction
        values: dict[str, list[Any]] = {
            "label": [answer.label.encode()],
            "probabilities": [each.probability for each in answer.classes],
            "concepts": [each.probability for each in answer.concepts],
            "class_names": [each.name.encode() for each in answer.classes],
            "concept_names": [each.name.encode() for each in answer.concepts],
            "state": [state],
        }
        reply = oip.InferResponse(
            model_name=answer.model, model_version=answer.version, id=request.id
        )
        for name in dict.fromkeys(wanted):
            datatype, items = _OUTPUTS[name], values[name]
            reply.outputs.add(name=name, datatype=datatype, shape=[len(items)])
            raw = pack_strings(items) if datatype == "BYTES" else np.array(items, "<f4").tobytes()
            reply.raw_output_contents.append(raw)
        mode = pb.Mode.Name(answer.mode).removeprefix("MODE_").lower().replace("_", "-")
        reply.parameters["mode"].string_param = mode
        reply.parameters["prediction_id"].string_param = answer.prediction_id
        for flag in ("shifted", "low_confidence", "overruled"):
            reply.parameters[flag].bool_param = getattr(answer, flag)
        if answer.missing:
            reply.parameters["missing"].string_param = json.dumps(list(answer.missing))
        return reply

    async def _model_ready(self, request: oip.InferModelQuery, call: Call) -> oip.InferVerdict:
        try:
            call.model = self._registry.named(request.name, request.version, "name").name
        except ConceptError:
            return oip.InferVerdict(yes=False)
        return oip.InferVerdict(yes=self._is_ready())

    async def _model_metadata(
        self, request: oip.InferModelQuery, call: Call
    ) -> oip.InferModelMetadata:
        version = self._registry.named(request.name, request.version, "name")
        call.model = version.name
        versions = filter(None, self._registry.models[version.name])
        reply = oip.InferModelMetadata(name=version.name, versions=versions, platform="onnx_onnxv1")
        _describe_tensors(reply, version.model.manifest)
        return reply

    async def _server_metadata(self, request: object, call: Call) -> oip.InferServerMetadata:
        from importlib.metadata import version

        return oip.InferServerMetadata(name="conceptserve", version=version("conceptserve"))


_OUTPUTS = {
    "label": "BYTES",
    "probabilities": "FP32",
    "concepts": "FP32",
    "class_names": "BYTES",
    "concept_names": "BYTES",
    "state": "BYTES",
}


def _describe_tensors(reply: oip.InferModelMetadata, manifest: Manifest) -> None:
    for name in (input_kind(manifest).name, "state", "corrections"):
        reply.inputs.add(name=name, datatype="BYTES", shape=[1])
    sizes = dict.fromkeys(("probabilities", "class_names"), len(manifest.classes))
    sizes |= dict.fromkeys(("concepts", "concept_names"), len(manifest.concepts))
    for name, datatype in _OUTPUTS.items():
        reply.outputs.add(name=name, datatype=datatype, shape=[sizes.get(name, 1)])


def _verdict_handler(verdict: Callable[[], bool]) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def handle(unread: object, context: object) -> bytes:
        return oip.InferVerdict(yes=verdict()).SerializeToString()

    return grpc.unary_unary_rpc_method_handler(handle)
