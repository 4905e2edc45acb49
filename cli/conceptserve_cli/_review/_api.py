"""What the review page asks for, as calls of the gRPC client. Keeps nothing between requests."""

import base64
import io
from typing import Any

from PIL import Image
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from conceptserve import Client, Prediction
from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing
from conceptserve_runtime._decision import rule_text
from conceptserve_runtime._inputs import read_image

Json = dict[str, Any]


class Ask(BaseModel):
    """The body of every POST. Names come in lists of pairs: JavaScript reorders object keys."""

    model_config = ConfigDict(extra="forbid")

    image: Base64Bytes | None = None
    frame: int | None = Field(default=None, ge=0, lt=2**31)
    features: list[tuple[str, str]] | None = None
    state: Base64Bytes = b""
    corrections: list[tuple[str, bool | float | str]] = []
    mode: str | None = None
    explain: bool = False
    recall: bool = False


class ReviewApi:
    """One method for each path under /api/."""

    def __init__(self, client: Client, model: str | None) -> None:
        self._client = client
        self._model = model

    def describe(self, ask: Ask) -> Json:
        model = self._client.get_model(self._model)
        return {
            "name": model.name,
            "groups": [vars(group) for group in model.groups],
            "features": model.feature_names,
            "capabilities": model.capabilities,
        }

    def predict(self, ask: Ask) -> Json:
        features = None if ask.features is None else dict(ask.features)
        first = self._client.predict(
            ask.image, frame=ask.frame, features=features, model=self._model
        )
        return {"state": base64.b64encode(first.state).decode()}

    def intervene(self, ask: Ask) -> Json:
        answer = self._client.intervene(
            ask.state,
            dict(ask.corrections),
            mode=ask.mode,
            suggest=True,
            explain=ask.explain,
            recall=ask.recall,
        )
        return _for_page(answer)

    def remember(self, ask: Ask) -> Json:
        return {"id": self._client.remember(ask.state, dict(ask.corrections)).id}

    def preview(self, ask: Ask) -> Json:
        """For the formats that a browser cannot show, such as DICOM and TIFF."""
        size = Preprocessing(height=448, width=448, edition=LATEST_EDITION)
        picture = io.BytesIO()
        Image.fromarray(read_image(ask.image or b"", size, frame=ask.frame)).save(picture, "PNG")
        return {"png": base64.b64encode(picture.getvalue()).decode()}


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
        why = explanation.classes[answer.label]
        page["why"] = {
            "contributions": list(why.contributions.items()),
            "bypassShare": why.bypass_share,
            "uncorrectedLabel": explanation.uncorrected_label,
        }
    return page
