"""Says which served model a request is for."""

from collections.abc import Iterable

from conceptserve_runtime._errors import (
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    quoted,
    suggestion,
)
from conceptserve_runtime._state import Encoded
from conceptserve_server._served_model import ServedModel


class Registry:
    """The served models, by name and by id."""

    def __init__(self, models: Iterable[ServedModel]) -> None:
        self.models = sorted(models, key=lambda model: model.name)
        self._by_name = {model.name: model for model in self.models}
        self._by_id = {model.manifest.model_id: model for model in self.models}

    def named(self, name: str, field: str) -> ServedModel:
        """The model of this name; with no name, the only model."""
        if model := self._by_name.get(name):
            return model
        if not name and len(self.models) == 1:
            return self.models[0]
        listing = f"This server has {quoted(list(self._by_name), limit=600)}."
        if not name:
            raise InvalidInputError(
                f"Say which model to use. {listing}", reason="MODEL_REQUIRED", field=field
            )
        raise NotFoundError(
            f"There is no model {quoted(name)}. {suggestion(name, self._by_name, listing)}",
            reason="MODEL_NOT_FOUND",
            field=field,
            metadata={"model": name},
        )

    def maker_of(self, encoded: Encoded) -> ServedModel:
        """The model that made a state, or one with the same head under another name."""
        namesake = self._by_name.get(encoded.model_name)
        if namesake and namesake.manifest.model_id == encoded.model_id:
            return namesake
        if twin := self._by_id.get(encoded.model_id):
            return twin
        raise PreconditionError(
            f"The state was made by another model ({quoted(encoded.model_name)}, id "
            f"{encoded.model_id}), which this server does not have. Call Predict again.",
            reason="STATE_FROM_ANOTHER_MODEL",
            field="state",
            metadata={"model": encoded.model_name, "model_id": encoded.model_id},
        )
