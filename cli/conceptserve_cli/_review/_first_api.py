"""The routes under /api/ that the first release's page used, kept for programs that call them."""

import base64
from http import HTTPStatus

from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from conceptserve import Client, ConceptServeError, Prediction
from conceptserve_runtime._common import ConceptError
from conceptserve_runtime._decision import rule_text
from ._relay import Json, whole_picture

METHODS = ("describe", "predict", "intervene", "remember", "preview")


class PageRequest(BaseModel, extra="forbid"):
    """The body of every POST. Names come in lists of pairs: JavaScript reorders object keys."""

    image: Base64Bytes | None = None
    frame: int | None = Field(default=None, ge=0, lt=2**31)
    features: list[tuple[str, str]] | None = None
    state: Base64Bytes = b""
    corrections: list[tuple[str, bool | float | str]] = []
    mode: str | None = None
    explain: bool = False
    recall: bool = False


class FirstApi:
    """One method for each path under /api/."""

    def __init__(self, client: Client, model: str | None) -> None:
        self._client = client
        self._model = model

    def answer(self, method: str, body: bytes) -> tuple[HTTPStatus, Json]:
        """Returns the status and the content of the reply to one of `METHODS`."""
        try:
            return HTTPStatus.OK, getattr(self, method)(PageRequest.model_validate_json(body))
        except ValidationError:
            message = "The request is not one that this route takes."
            return HTTPStatus.BAD_REQUEST, {"message": message, "reason": "BAD_REQUEST"}
        except (ConceptServeError, ConceptError) as error:
            content = {"message": error.message, "reason": error.reason}
            return HTTPStatus.UNPROCESSABLE_ENTITY, content

    def describe(self, request: PageRequest) -> Json:
        """Describes the model, so that the page can build its form."""
        model = self._client.get_model(self._model)
        return {
            "name": model.name,
            "groups": [vars(group) for group in model.groups],
            "features": model.feature_names,
            "capabilities": model.capabilities,
        }

    def predict(self, request: PageRequest) -> Json:
        """Encodes an input, and returns its state."""
        features = None if request.features is None else dict(request.features)
        first = self._client.predict(
            request.image, frame=request.frame, features=features, model=self._model
        )
        return {"state": base64.b64encode(first.state).decode()}

    def intervene(self, request: PageRequest) -> Json:
        """Answers for a state and its corrections."""
        answer = self._client.intervene(
            request.state,
            dict(request.corrections),
            mode=request.mode,
            suggest=True,
            explain=request.explain,
            recall=request.recall,
        )
        return _for_page(answer)

    def remember(self, request: PageRequest) -> Json:
        """Stores the corrections in the server's memory."""
        return {"id": self._client.remember(request.state, dict(request.corrections)).id}

    def preview(self, request: PageRequest) -> Json:
        """Converts a picture that a browser cannot show, such as DICOM or TIFF, to PNG."""
        png = whole_picture(request.image or b"", request.frame)
        return {"png": base64.b64encode(png).decode()}


def _for_page(answer: Prediction) -> Json:
    page = {
        "label": answer.label,
        "classes": sorted(answer.probabilities.items(), key=lambda entry: -entry[1]),
        "concepts": list(answer.concepts.items()),
        "trust": answer.trust,
        "mode": answer.mode,
        "shifted": answer.shifted,
        "lowConfidence": answer.low_confidence,
        "overruled": answer.overruled,
        "missing": answer.missing,
        "rule": rule_text(answer.rule) if answer.rule else None,
        "next": [suggestion.group for suggestion in answer.suggestions],
        "recalled": [
            {"similarity": entry.similarity, "corrections": list(entry.corrections.items())}
            for entry in answer.recalled
        ],
    }
    if explanation := answer.explanation:
        why = explanation.classes.get(answer.label) or next(iter(explanation.classes.values()))
        page["why"] = {
            "contributions": list(why.contributions.items()),
            "bypassShare": why.bypass_share,
            "uncorrectedLabel": explanation.uncorrected_label,
        }
    return page
