"""Passes the desk's JSON calls on over gRPC, with the command's credentials."""

import io
from http import HTTPStatus
from typing import Any

from google.protobuf import json_format
from grpc import StatusCode
from PIL import Image

from conceptserve import Client, ConceptServeError
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing
from conceptserve_runtime._common import ConceptError
from conceptserve_runtime._inputs import read_image

Json = dict[str, Any]

SERVICE = pb.DESCRIPTOR.services_by_name["ConceptService"].full_name
#: What the desk calls. Whoever reaches the page borrows the command's key, so nothing that erases.
RPCS = (
    *("GetCaller", "GetModel", "ListModels", "Preview"),
    *("Predict", "Intervene", "Counterfactual", "Remember"),
    *("ConfirmCase", "GetCase", "ListCases"),
)
_PASSING = (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED)


class Relay(Client):
    """A client that takes and gives the Connect protocol's JSON."""

    #: The only model that the desk is told of. None: all.
    model: str | None = None

    def answer(self, rpc: str, body: bytes) -> tuple[HTTPStatus, Json]:
        """Returns the status and the content of the reply to one of `RPCS`."""
        try:
            request = json_format.Parse(body, getattr(pb, f"{rpc}Request")())
        except (json_format.ParseError, ValueError):
            message = "The request is not one that the desk makes."
            return HTTPStatus.BAD_REQUEST, error_content(message, "MALFORMED_REQUEST")
        try:
            reply = self._reply(rpc, request)
        except ConceptError as error:
            return HTTPStatus.BAD_REQUEST, error_content(error.message, error.reason)
        except ConceptServeError as error:
            # Never 401: the desk would ask for a key, and here the key is the command's.
            may_pass = error.code in _PASSING or error.retry_delay is not None
            status = HTTPStatus.SERVICE_UNAVAILABLE if may_pass else HTTPStatus.BAD_REQUEST
            return status, error_content(error.message, error.reason, error.code, error.metadata)
        content = json_format.MessageToDict(reply, always_print_fields_with_no_presence=True)
        return HTTPStatus.OK, content

    def _reply(self, rpc: str, request: Any) -> Any:
        if rpc == "ListModels" and self.model:
            described = self._reply("GetModel", pb.GetModelRequest(name=self.model))
            return pb.ListModelsResponse(models=[described.model])
        try:
            return self._send(getattr(self._stub, rpc), request, None)
        except ConceptServeError as error:
            if rpc == "Preview" and error.code is StatusCode.UNIMPLEMENTED:
                # A server of the first release cannot say what its model saw.
                frame = request.frame if request.HasField("frame") else None
                return pb.PreviewResponse(png=whole_picture(request.image, frame))
            raise


def error_content(
    message: str,
    reason: str,
    code: StatusCode = StatusCode.INVALID_ARGUMENT,
    metadata: dict[str, str] | None = None,
) -> Json:
    """Returns the parts of a Connect error that the desk reads."""
    info = {"type": "google.rpc.ErrorInfo", "debug": {"reason": reason, "metadata": metadata or {}}}
    return {"code": code.name.lower(), "message": message, "details": [info]}


def whole_picture(image: bytes, frame: int | None) -> bytes:
    """Converts a file to a PNG for a person to look at, with no model's preparation."""
    size = Preprocessing(height=448, width=448, edition=LATEST_EDITION)
    Image.fromarray(read_image(image, size, frame=frame)).save(png := io.BytesIO(), "PNG")
    return png.getvalue()
