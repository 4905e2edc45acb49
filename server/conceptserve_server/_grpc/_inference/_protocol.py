"""The Open Inference Protocol (KServe v2), as a translation to Predict and Intervene."""

import json
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import Any

import grpc
import numpy as np

from conceptserve.v1 import open_inference_pb2 as oip
from conceptserve_runtime._common import ConceptError, PreconditionError, quoted
from conceptserve_runtime._decision import unpack_state
from conceptserve_server._call import Call
from conceptserve_server._models import ServedModel
from conceptserve_server._service import Service, find_model, intervene, predict
from .._answers import Method, unary_handler
from ._tensors import invalid_tensor, pack_strings, read_request

_OUTPUTS = {
    "label": "BYTES",
    "probabilities": "FP32",
    "concepts": "FP32",
    "class_names": "BYTES",
    "concept_names": "BYTES",
    "state": "BYTES",
    "decision": "BYTES",
}
#: Those that only a model of their task has, with their size; -1 is any.
_TASK_OUTPUTS = {"labels": ("BYTES", -1), "value": ("FP32", 1), "interval": ("FP32", 2)}
_DATA_TYPES = {"BYTES": oip.INFER_DATA_TYPE_BYTES, "FP32": oip.INFER_DATA_TYPE_FP32}


def inference_routes(service: Service) -> "grpc.GenericRpcHandler":
    """Returns the handlers. ServerLive and ServerReady are this protocol's health, open to all."""
    unary: dict[str, tuple[tuple[Any, Any], Method]] = {
        "ModelInfer": ((oip.InferRequest, oip.InferResponse), _infer),
        "ModelReady": ((oip.InferModelQuery, oip.InferVerdict), _model_ready),
        "ModelMetadata": ((oip.InferModelQuery, oip.InferModelMetadata), _model_metadata),
        "ModelConfig": ((oip.InferModelQuery, oip.InferModelConfigResponse), _model_config),
        "RepositoryIndex": ((oip.InferServerQuery, oip.InferModelIndex), _repository_index),
        "ServerMetadata": ((oip.InferServerQuery, oip.InferServerMetadata), _server_metadata),
    }
    handlers = {rpc: unary_handler(service, rpc, *route) for rpc, route in unary.items()}
    handlers["ServerLive"] = _verdict_handler(lambda: True)
    handlers["ServerReady"] = _verdict_handler(service.is_ready)
    return grpc.method_handlers_generic_handler("inference.GRPCInferenceService", handlers)


async def _infer(
    service: Service, request: oip.InferRequest, reply: oip.InferResponse, call: Call
) -> None:
    wanted = [each.name for each in request.outputs]
    if unknown := set(wanted).difference(_OUTPUTS, _TASK_OUTPUTS):
        raise invalid_tensor(f"There is no output {quoted(min(unknown))}", "outputs")
    asked, state = read_request(request)
    if state is None:
        answer = await predict(service, asked, call)
    else:
        if asked.model or asked.version:
            _require_state_of(service, asked.model, asked.version, state, call)
        answer = await intervene(service, state, asked.options, call)
    model, outcome = answer.model, answer.outcome
    outputs = _outputs(model)
    if absent := set(wanted).difference(outputs):
        cause = f"A model of the task {model.manifest.task!r} has no output {quoted(min(absent))}"
        raise invalid_tensor(cause, "outputs")
    values: dict[str, Any] = {
        "label": [model.engine.task.label(outcome).encode()],
        "probabilities": outcome.class_probs,
        "concepts": outcome.concept_probs,
        "class_names": [name.encode() for name in model.manifest.classes],
        "concept_names": [name.encode() for name in model.manifest.concepts],
        "state": [state or answer.state],
        "decision": [model.engine.task.decision(outcome).encode()],
        "labels": [name.encode() for name in outcome.labels],
        "value": [outcome.value],
        "interval": outcome.interval,
    }
    reply.model_name, reply.model_version, reply.id = model.name, model.version, request.id
    for name in dict.fromkeys(wanted or outputs):
        datatype, items = outputs[name], values[name]
        reply.outputs.add(name=name, datatype=datatype, shape=[len(items)])
        raw = pack_strings(items) if datatype == "BYTES" else np.asarray(items, "<f4").tobytes()
        reply.raw_output_contents.append(raw)
    reply.parameters["mode"].string_param = outcome.mode.value
    reply.parameters["prediction_id"].string_param = answer.prediction_id
    reply.parameters["shifted"].bool_param = outcome.shifted
    is_low = outcome.is_below(service.settings.min_confidence)
    reply.parameters["low_confidence"].bool_param = is_low
    reply.parameters["overruled"].bool_param = outcome.overruled
    reply.parameters["refer"].bool_param = bool(outcome.refer_reasons)
    for name in ("truncated", "likely_mistake"):
        if getattr(outcome, name):
            reply.parameters[name].bool_param = True
    if answer.sentence:
        reply.parameters["sentence"].string_param = answer.sentence
    if outcome.class_uncertainty is not None:
        reply.parameters["class_uncertainty"].double_param = outcome.class_uncertainty
    for name in ("missing", "refer_reasons", "out_of_range"):
        if listed := getattr(outcome, name):
            reply.parameters[name].string_param = json.dumps(listed)


def _outputs(model: ServedModel) -> dict[str, str]:
    """The model's outputs, with their types."""
    return _OUTPUTS | {name: _TASK_OUTPUTS[name][0] for name in model.engine.task.reply_fields}


def _require_state_of(service: Service, name: str, version: str, state: bytes, call: Call) -> None:
    """Raises unless the model and version that a request names have the state's `model_id`."""
    models = service.models
    served = (each for versions in models.by_name.values() for each in versions.values())
    named = [
        each
        for each in (*served, *models.retired)
        if name in ("", each.name) and version in ("", each.version)
    ] or [find_model(service, name, version, call)]  # Which says what is not found.
    maker = models.maker_of(unpack_state(state, service.state_keys.value))
    call.model = maker.name
    if all(each.model_id != maker.model_id for each in named):
        wanted = "/".join(filter(None, (name or maker.name, version)))
        raise PreconditionError(
            f"The state was made by {maker.label!r}, and the request names {quoted(wanted)}. "
            "Name the model and version that made it, or send the input again.",
            reason="STATE_FROM_ANOTHER_MODEL",
            field="state",
            metadata={"model": maker.label, "model_id": maker.model_id},
        )


async def _model_ready(service: Service, request: Any, reply: oip.InferVerdict, call: Call) -> None:
    with suppress(ConceptError):
        find_model(service, request.name, request.version, call)
        reply.yes = service.is_ready()


async def _model_metadata(
    service: Service, request: Any, reply: oip.InferModelMetadata, call: Call
) -> None:
    model = find_model(service, request.name, request.version, call)
    reply.name, reply.platform = model.name, "onnx_onnxv1"
    reply.versions.extend(filter(None, service.models.by_name[model.name]))
    inputs = [kind.name for kind in model.engine.input.parts]
    for name in (*inputs, *["image"] * bool(model.engine.captioner), "state", "corrections"):
        reply.inputs.add(name=name, datatype="BYTES", shape=[1])
    sizes = dict.fromkeys(("probabilities", "class_names"), len(model.manifest.classes))
    sizes |= dict.fromkeys(("concepts", "concept_names"), len(model.manifest.concepts))
    sizes |= {name: size for name, (_, size) in _TASK_OUTPUTS.items()}
    for name, datatype in _outputs(model).items():
        reply.outputs.add(name=name, datatype=datatype, shape=[sizes.get(name, 1)])


async def _model_config(
    service: Service, request: Any, reply: oip.InferModelConfigResponse, call: Call
) -> None:
    described, config = oip.InferModelMetadata(), reply.config
    await _model_metadata(service, request, described, call)
    config.name, config.platform = described.name, described.platform
    for each in described.inputs:  # Each is optional, since a request has an input or a state.
        data_type = _DATA_TYPES[each.datatype]
        config.input.add(name=each.name, data_type=data_type, dims=each.shape, optional=True)
    for each in described.outputs:
        config.output.add(name=each.name, data_type=_DATA_TYPES[each.datatype], dims=each.shape)


async def _repository_index(
    service: Service, request: Any, reply: oip.InferModelIndex, call: Call
) -> None:
    state = "READY" if service.is_ready() else "UNAVAILABLE"
    for name, versions in service.models.by_name.items():
        for version in versions:
            reply.models.add(name=name, version=version, state=state)


async def _server_metadata(service: Service, request: Any, reply: Any, call: Call) -> None:
    reply.name, reply.version = "conceptserve", metadata.version("conceptserve")
    reply.extensions.append("model_configuration")


def _verdict_handler(verdict: Callable[[], bool]) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def handle(unread: object, context: object) -> bytes:
        return oip.InferVerdict(yes=verdict()).SerializeToString()

    return grpc.unary_unary_rpc_method_handler(handle)
