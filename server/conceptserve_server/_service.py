"""The methods of `conceptserve.v1.ConceptService`."""

import grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._errors import InvalidInputError
from conceptserve_runtime._raw_pixels import pixel_array
from conceptserve_runtime._state import pack_state, unpack_state
from conceptserve_server._calls import Call, unary_handler
from conceptserve_server._limits import LimitError
from conceptserve_server._messages import (
    describe_model,
    read_corrections,
    read_features,
    write_prediction,
)
from conceptserve_server._metrics import Metrics
from conceptserve_server._registry import Registry
from conceptserve_server._settings import Settings

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["ConceptService"].full_name

_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000


class ConceptService:
    """Each method raises a `ConceptError` for what is wrong with its request."""

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry = registry
        self._settings = settings
        key = settings.state_key
        self._state_keys = [key.get_secret_value().encode()] if key else []

    def handler(self, metrics: Metrics) -> "grpc.GenericRpcHandler":
        """The methods, as gRPC takes them."""
        methods = {
            "Predict": unary_handler("Predict", pb.PredictRequest, self.predict, metrics),
            "Intervene": unary_handler("Intervene", pb.InterveneRequest, self.intervene, metrics),
            "GetModel": unary_handler("GetModel", pb.GetModelRequest, self.get_model, metrics),
            "ListModels": unary_handler(
                "ListModels", pb.ListModelsRequest, self.list_models, metrics
            ),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def predict(self, request: pb.PredictRequest, call: Call) -> pb.PredictResponse:
        model = self._registry.named(request.model, "model")
        call.model = model.name
        frame = request.frame if request.HasField("frame") else None
        match request.WhichOneof("input"):
            case "image":
                encoded = await model.encode(self._bounded(request.image, "image"), None, frame)
            case "pixels":
                raw = request.pixels
                data = self._bounded(raw.data, "pixels")
                array = pixel_array(raw.height, raw.width, raw.channels, raw.dtype, data)
                encoded = await model.encode(array, None, frame)
            case "features":
                encoded = await model.encode(
                    None, read_features(request.features, model.manifest), frame
                )
            case _:
                field = model.manifest.input_name
                raise InvalidInputError(
                    f"The request has no input. Set `{field}`.", reason="MISSING_INPUT", field=field
                )
        outcome = await model.decide(encoded)
        reply = pb.PredictResponse(state=pack_state(encoded, self._state_keys))
        write_prediction(
            reply.prediction, model.manifest, encoded.prediction_id, outcome, request.known_model_id
        )
        return reply

    async def intervene(self, request: pb.InterveneRequest, call: Call) -> pb.InterveneResponse:
        encoded = unpack_state(request.state, self._state_keys)
        model = self._registry.maker_of(encoded)
        call.model = model.name
        if (count := len(request.corrections)) > (limit := self._settings.max_corrections):
            raise LimitError(
                count,
                "corrections",
                "max_corrections",
                limit,
                reason="TOO_MANY_CORRECTIONS",
                field="corrections",
            )
        outcome = await model.decide(encoded, read_corrections(request.corrections))
        reply = pb.InterveneResponse()
        write_prediction(
            reply.prediction, model.manifest, encoded.prediction_id, outcome, request.known_model_id
        )
        return reply

    async def get_model(self, request: pb.GetModelRequest, call: Call) -> pb.GetModelResponse:
        model = self._registry.named(request.name, "name")
        call.model = model.name
        return pb.GetModelResponse(model=describe_model(model.engine))

    async def list_models(self, request: pb.ListModelsRequest, call: Call) -> pb.ListModelsResponse:
        if request.page_size < 0:
            raise InvalidInputError(
                "`page_size` cannot be negative.", reason="INVALID_PAGE_SIZE", field="page_size"
            )
        size = min(request.page_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)
        # The token is the last name given, so it means the same on every replica.
        rest = [model for model in self._registry.models if model.name > request.page_token]
        return pb.ListModelsResponse(
            models=[describe_model(model.engine) for model in rest[:size]],
            next_page_token=rest[size - 1].name if len(rest) > size else "",
        )

    def _bounded(self, content: bytes, field: str) -> bytes:
        if len(content) > (limit := self._settings.max_request_bytes):
            raise LimitError(
                len(content),
                "bytes",
                "max_request_bytes",
                limit,
                reason="REQUEST_TOO_LARGE",
                field=field,
            )
        return content
