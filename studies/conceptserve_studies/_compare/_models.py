"""The models of a comparison: their settings, and training and exporting them."""

import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from conceptserve_export._bundling import build, manifest_of, splits_of
from conceptserve_export._graphs import Backbone
from conceptserve_export._guard import with_extremity
from conceptserve_runtime._bundle import MANIFEST_FILE
from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted
from conceptserve_train import Run, TrainConfig, train
from conceptserve_train._data import weights_digest
from conceptserve_train._families import family_options
from conceptserve_train._runs import WEIGHTS_FILE

BLACK_BOX = "black-box"
DEFAULT_FAMILIES = ("cbm", "cem", "mixcem", BLACK_BOX)

_PRESETS: dict[str, dict[str, Any]] = {
    # As in the MixCEM paper: a hybrid CBM that is never told what its concepts mean.
    BLACK_BOX: {"family": "hybrid-cbm", "options": {"concept_weight": 0, "extra_units": 200}},
    "cbm-sequential": {"family": "cbm", "options": {"training": "sequential"}},
    "cbm-independent": {"family": "cbm", "options": {"training": "independent"}},
    "cbm-logit": {"family": "cbm", "options": {"bottleneck": "logit"}},
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelSpec:
    """One model to compare: its name, and the settings to search among."""

    name: str
    #: One for each combination of the searched values.
    candidates: tuple[TrainConfig, ...]
    searched: tuple[str, ...]


def model_specs(
    families: Sequence[str] | Mapping[str, Mapping[str, Any]], base: TrainConfig
) -> list[ModelSpec]:
    """Builds each family's spec, checking every name and setting before anything is trained."""
    overrides = families if isinstance(families, Mapping) else {name: {} for name in families}
    if not overrides:
        raise InvalidInputError("Name at least one family to compare.", reason="INVALID_SETTING")
    return [_model_spec(name, settings, base) for name, settings in overrides.items()]


def searched_values(config: TrainConfig, names: Sequence[str]) -> dict[str, Any]:
    """The values that a candidate has for the searched settings."""
    return {name: config.options.get(name, getattr(config, name, None)) for name in names}


def _model_spec(name: str, overrides: Mapping[str, Any], base: TrainConfig) -> ModelSpec:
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
    return ModelSpec(name, tuple(candidates), tuple(search))


class ModelStore:
    """Trains and exports models into `runs/` and `bundles/`, reusing what is already there."""

    def __init__(self, data: Path, folder: Path) -> None:
        self._data, self._folder = data, folder
        self._backbone: Backbone | None = None

    def choose(self, spec: ModelSpec) -> TrainConfig:
        """Picks the candidate with the largest area under its validation curve, as in the paper."""
        if len(spec.candidates) == 1:
            return spec.candidates[0]
        figure = "task_accuracy" if spec.name == BLACK_BOX else "curve_auc"
        scores = []
        for number, config in enumerate(spec.candidates):
            run = self._train(f"search/{spec.name}-{number}", config)
            scores.append(run.metrics["validation"][figure])
            values = searched_values(config, spec.searched)
            _log.info("%s with %s: %s %.4f", spec.name, values, figure, scores[-1])
        return spec.candidates[int(torch.tensor(scores).argmax())]

    def bundle(self, name: str, config: TrainConfig) -> Path:
        """The fp32 bundle of a model, trained and exported if it is not yet."""
        run, folder = self._train(name, config), self._folder / "bundles" / name
        written, trained = folder / MANIFEST_FILE, run.path / WEIGHTS_FILE
        if written.exists() and written.stat().st_mtime_ns > trained.stat().st_mtime_ns:
            return folder
        manifest, splits = manifest_of(run, name, "fp32"), splits_of(run, self._data)
        network = with_extremity(run._network, splits.train)
        module, last = network.backbone.eval(), self._backbone
        if last is None or not last.is_of(weights_digest(module), manifest):
            last = Backbone(module, manifest, splits.train, frozen=config.freeze_backbone)
        self._backbone = last
        return build(network, manifest, last, splits).write(folder).path

    def _train(self, name: str, config: TrainConfig) -> Run:
        folder = self._folder / "runs" / name
        try:
            return train(self._data, folder, config)
        except InvalidInputError as error:
            if error.reason != "OUTPUT_EXISTS":
                raise
            raise InvalidInputError(
                f"{folder} was trained with other settings or data. Delete it, or choose "
                "another --work folder.",
                reason=error.reason,
            ) from None
