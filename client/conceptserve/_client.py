"""The blocking client."""

import time
from typing import Any, Self

import grpc

from conceptserve._attempts import Attempts
from conceptserve._channel import DEFAULT_ADDRESS, channel_options
from conceptserve._replies import PredictionReader, read_model
from conceptserve._requests import Image, Values, intervene_request, predict_request
from conceptserve._results import ModelInfo, Prediction
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1.concept_service_pb2_grpc import ConceptServiceStub


class Client:
    """Calls a conceptserve server. Keep one open and share it between threads.

    A call has `timeout` seconds in all, and within them up to `retries` more tries if the server
    is unreachable or asks for a pause. A call that fails raises `ConceptServeError`.
    """

    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, timeout: float = 30.0, retries: int = 4
    ) -> None:
        self._address = address
        self._timeout = timeout
        self._retries = retries
        self._channel = grpc.insecure_channel(address, channel_options(address))
        self._stub = ConceptServiceStub(self._channel)
        self._reader = PredictionReader()

    def predict(
        self,
        image: Image | None = None,
        *,
        frame: int | None = None,
        features: Values | None = None,
        model: str | None = None,
        timeout: float | None = None,
    ) -> Prediction:
        """Answers for an image, as a path, bytes or an array, or for a row of named features."""
        request = predict_request(image, features, model, frame)
        names = self._reader.known(model)
        request.known_model_id = names.model_id
        reply = self._call(self._stub.Predict, request, timeout)
        return self._reader.read(reply.prediction, reply.state, names)

    def intervene(
        self, previous: Prediction | bytes, corrections: Values, *, timeout: float | None = None
    ) -> Prediction:
        """Answers again. `corrections` is the whole set so far: leave one out to undo it."""
        request = intervene_request(previous, corrections)
        names = self._reader.known(getattr(previous, "model", None))
        request.known_model_id = names.model_id
        reply = self._call(self._stub.Intervene, request, timeout)
        return self._reader.read(reply.prediction, request.state, names)

    def get_model(self, model: str | None = None, *, timeout: float | None = None) -> ModelInfo:
        """Describes a model. Its name is needed only where several are served."""
        reply = self._call(self._stub.GetModel, pb.GetModelRequest(name=model), timeout)
        return read_model(reply.model)

    def list_models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Describes every served model, ordered by name."""
        models: list[ModelInfo] = []
        request = pb.ListModelsRequest()
        while True:
            page = self._call(self._stub.ListModels, request, timeout)
            models += map(read_model, page.models)
            if not page.next_page_token:
                return models
            request.page_token = page.next_page_token

    def close(self) -> None:
        """Closes the connection."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, method: Any, request: object, timeout: float | None) -> Any:
        timeout = self._timeout if timeout is None else timeout
        attempts = Attempts(self._address, timeout, self._retries)
        while True:
            try:
                return method(request, timeout=attempts.seconds_left())
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))
