"""The models that a comparison trains: each a name, its settings, and the values to search."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted
from conceptserve_train import TrainConfig
from conceptserve_train._families import family_options

BLACK_BOX = "black-box"
DEFAULT_FAMILIES = ("cbm", "cem", "mixcem", BLACK_BOX)

_PRESETS: dict[str, dict[str, Any]] = {
    # As in the MixCEM paper: a hybrid CBM that is never told what its concepts mean.
    BLACK_BOX: {"family": "hybrid-cbm", "options": {"concept_weight": 0, "extra_units": 200}},
    "cbm-sequential": {"family": "cbm", "options": {"training": "sequential"}},
    "cbm-independent": {"family": "cbm", "options": {"training": "independent"}},
    "cbm-logit": {"family": "cbm", "options": {"bottleneck": "logit"}},
}


@dataclass(frozen=True)
class Contender:
    """One row of a report."""

    name: str
    #: One for each combination of the searched values.
    candidates: tuple[TrainConfig, ...]
    searched: tuple[str, ...]


def contenders(
    families: Sequence[str] | Mapping[str, Mapping[str, Any]], base: TrainConfig
) -> list[Contender]:
    """Checks every name and setting before anything is trained."""
    overrides = families if isinstance(families, Mapping) else {name: {} for name in families}
    if not overrides:
        raise InvalidInputError("Name at least one family to compare.", reason="INVALID_SETTING")
    return [_contender(name, settings, base) for name, settings in overrides.items()]


def searched_values(config: TrainConfig, names: Sequence[str]) -> dict[str, Any]:
    """The values that a candidate has for the searched settings."""
    return {name: config.options.get(name, getattr(config, name, None)) for name in names}


def _contender(name: str, overrides: Mapping[str, Any], base: TrainConfig) -> Contender:
    if not re.fullmatch(r"\w[\w.-]*", name) or not isinstance(overrides, Mapping):
        raise InvalidInputError(
            f"{quoted(name)} cannot name a model: use letters, digits and dashes, with a table "
            "of settings.",
            reason="INVALID_SETTING",
        )
    preset = _PRESETS.get(name, {"family": name})
    settings = {**base.model_dump(), **preset, **overrides}
    options = {**base.options, **preset.get("options", {}), **overrides.get("options", {})}
    search = settings.pop("search", {})
    if not isinstance(search, Mapping) or not all(
        v and isinstance(v, list) for v in search.values()
    ):
        raise InvalidInputError(
            f"In `search` of {name!r}, give each setting a list of values.",
            reason="INVALID_SETTING",
        )

    candidates = []
    for values in itertools.product(*search.values()):
        chosen = dict(zip(search, values, strict=True))
        of_training = {key: chosen.pop(key) for key in search if key in TrainConfig.model_fields}
        try:
            config = TrainConfig(**{**settings, **of_training, "options": options | chosen})
        except ValidationError as error:
            raise InvalidInputError(
                f"A setting of {name!r} is wrong: {describe_invalid(error)}.",
                reason="INVALID_SETTING",
            ) from None
        family_options(config.family, config.options)
        candidates.append(config)
    return Contender(name, tuple(candidates), tuple(search))
