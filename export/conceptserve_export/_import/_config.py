"""An import's config: what a checkpoint does not record. Nothing that matters is guessed."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt

from conceptserve_dataio._tables import open_text
from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing
from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted, suggestion
from conceptserve_train._families import Activation

# The authors' loaders, at test time.
_PRESETS = {
    "cub": {"size": 299, "resize": "none", "mean": (0.5,) * 3, "std": (2,) * 3},
    "awa2": {
        "size": 224,
        "resize": "stretch",
        "resize_to": 256,
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    },
    "celeba": {"size": 64, "resize": "shorter_side", "mean": (0.5,) * 3, "std": (0.5,) * 3},
}
_ARCHITECTURES = {
    "conceptbottleneckmodel": "cbm",
    "conceptembeddingmodel": "cem",
    "intawareconceptembeddingmodel": "intcem",
    "hybrid-cbm": "cbm",
}
# The authors' settings that a trained model no longer depends on.
_TRAINING_ONLY = """
    all_intervened_loss_weight batch_size calibration_epochs check_val_every_n_epoch
    concept_loss_weight early_stopping_delta early_stopping_mode early_stopping_monitor
    fixed_embeddings gradient_clip_val horizon_rate include_only_last_trajectory_loss
    initial_concept_embeddings initial_horizon intervention_discount intervention_task_discount
    intervention_task_loss_weight learning_rate lr_scheduler_factor lr_scheduler_patience max_epochs
    max_horizon momentum montecarlo_train_tries num_rollouts num_workers optimizer
    output_interventions output_latent output_uncertainty patience pretrain_model rollout_init_steps
    run_name seed task_class_weights task_loss_weight top_k_accuracy training_intervention_prob
    trials weight_decay weight_loss
"""
# Our name for a key, and the authors', which counts where ours is absent.
_SYNONYMS = {"family": "architecture", "backbone": "c_extractor_arch"}


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ImagePreprocessing(_Strict):
    """The authors' test-time steps: resize to `resize_to`, crop to `size`, scale, normalise."""

    size: int = Field(ge=32, le=4096)
    resize: Literal["stretch", "shorter_side", "none"]
    resize_to: int | None = Field(default=None, le=4096)
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, given: Any) -> Any:
        if isinstance(given, str) and given.casefold() not in _PRESETS:
            raise ValueError(f"the named ones are {', '.join(_PRESETS)}")
        return _PRESETS[given.casefold()] if isinstance(given, str) else given

    @pydantic.model_validator(mode="after")
    def _check_resize_to(self) -> Self:
        if self.resize_to is not None and (self.resize == "none" or self.resize_to < self.size):
            raise ValueError("'resize_to' needs a resize, and is at least 'size'")
        return self

    def for_manifest(self) -> Preprocessing:
        """Converts the steps. A manifest cannot crop after stretching, so the encoder does."""
        resized = self.resize_to or self.size
        side = resized if self.resize == "stretch" else self.size
        shorter_side = resized if self.resize == "shorter_side" else None
        return Preprocessing(
            height=side,
            width=side,
            resize=self.resize,
            shorter_side=shorter_side,
            edition=LATEST_EDITION,
            sample_ranges=(),  # The authors' loaders read pictures of 8 bits only.
        )


def _activation(name: Any) -> Any:
    spelt = str(name).casefold().replace("_", "")
    return "none" if spelt == "identity" else spelt


def _family(name: Any) -> Any:
    spelt = str(name).strip().casefold()
    return _ARCHITECTURES.get(spelt, spelt)


# null is a statement here, "no activation", and differs from leaving the key out.
_Activation = Annotated[Activation, BeforeValidator(_activation)]
_Family = Annotated[Literal["cbm", "cem", "intcem", "mixcem"], BeforeValidator(_family)]


class BackboneConfig(_Strict):
    """The authors' backbone: one linear layer over a row of features, or a torchvision network."""

    type: str
    prefix: str | None = None
    in_features: PositiveInt | None = None
    out_features: PositiveInt | None = None
    activation: _Activation = "none"


class ImportConfig(_Strict):
    """The model's settings, under the authors' names. One left as None is read off the tensors."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    family: _Family
    architecture: _Family | None = None
    n_concepts: int = Field(gt=0, le=100_000)
    n_tasks: int = Field(gt=0, le=100_000)
    n_features: PositiveInt | None = None
    backbone: BackboneConfig
    preprocessing: ImagePreprocessing | None = None
    c2y_layers: tuple[int, ...] | None = None

    class_names: tuple[str, ...] | None = None
    concept_names: tuple[str, ...] | None = None
    feature_names: tuple[str, ...] | None = None
    concept_map: dict[str, tuple[int | str, ...]] | None = None
    exclusive_groups: tuple[str, ...] = ()

    sigmoidal_prob: bool = True
    thresholded: bool = Field(default=False, alias="bool")
    extra_dims: int = Field(default=0, ge=0)
    sigmoidal_extra_capacity: bool = False
    bottleneck_nonlinear: _Activation = "none"
    active_intervention_values: float | tuple[float, ...] | None = None
    inactive_intervention_values: float | tuple[float, ...] | None = None

    emb_size: PositiveInt | None = None
    embedding_activation: _Activation = "none"
    shared_prob_gen: bool | None = None

    use_concept_groups: bool = True
    int_model_layers: tuple[PositiveInt, ...] | None = None
    int_model_use_bn: bool | None = None
    intervention_weight: float | None = None

    ood_dropout_prob: float = Field(default=0, ge=0, le=1)
    temperature: float = Field(default=1, ge=0)
    deterministic: bool = False
    montecarlo_test_tries: int = 50
    hard_selection_value: float | None = None

    @property
    def lacks_percentiles(self) -> bool:
        """Whether this is a logit CBM whose values for a correction are not stated."""
        is_logit = self.family == "cbm" and not self.sigmoidal_prob
        return is_logit and self.active_intervention_values is None

    @property
    def has_policy(self) -> bool:
        """Whether this is an IntCEM whose policy was trained, which takes the policy's loss."""
        return self.family == "intcem" and self.intervention_weight != 0

    @pydantic.field_validator("backbone", mode="before")
    @classmethod
    def _allow_a_name_alone(cls, backbone: Any) -> Any:
        return {"type": backbone} if isinstance(backbone, str) else backbone

    @pydantic.model_validator(mode="after")
    def _refuse_what_is_unsupported(self) -> Self:
        is_cbm, is_mixcem = self.family == "cbm", self.family == "mixcem"
        is_random = is_mixcem and self.montecarlo_test_tries < 1 and not self.deterministic
        is_logit = is_cbm and not self.sigmoidal_prob
        unsupported = {
            "'c2y_layers' makes the label layer non-linear": bool(self.c2y_layers),
            "'bool' thresholds the concepts": is_cbm and self.thresholded,
            "'extra_dims' goes with logits ('sigmoidal_prob')": is_logit and self.extra_dims > 0,
            "'hard_selection_value' is set": is_mixcem and self.hard_selection_value is not None,
            "'montecarlo_test_tries' asks for a single random draw": is_random,
        }
        for what, applies in unsupported.items():
            if applies:
                raise ValueError(f"{what}, which is not supported")
        return self

    @pydantic.model_validator(mode="after")
    def _require_what_changes_the_result(self) -> Self:
        needed = ["sigmoidal_prob"] if self.family == "cbm" else ["embedding_activation"]
        if self.family == "cbm" and self.extra_dims:
            needed += ["sigmoidal_extra_capacity"]
            needed += [] if self.sigmoidal_extra_capacity else ["bottleneck_nonlinear"]
        if self.family == "mixcem":
            needed += ["temperature"] + ([] if self.deterministic else ["ood_dropout_prob"])
        if missing := [key for key in needed if key not in self.model_fields_set]:
            raise ValueError(
                f"it must state {' and '.join(map(repr, missing))}, as in training. "
                "That changes the result, and a checkpoint does not record it"
            )
        if self.backbone.type != "linear" and not self.preprocessing:
            raise ValueError(
                'a backbone for images needs \'preprocessing\': the authors\' "cub", "awa2" or '
                '"celeba", or your own size, resize, mean and std'
            )
        return self

    @pydantic.model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.architecture not in (None, self.family):
            raise ValueError("'family' and 'architecture' name different models")
        if self.backbone.type == "linear" and self.preprocessing:
            raise ValueError("a linear backbone reads features, so it takes no 'preprocessing'")
        values = {
            "active_intervention_values": (self.active_intervention_values, 1),
            "inactive_intervention_values": (self.inactive_intervention_values, 0),
        }
        for key, (given, plain) in values.items():
            if isinstance(given, tuple) and len(given) != self.n_concepts:
                raise ValueError(f"{key!r} has {len(given)} values for {self.n_concepts} concepts")
            if self.family != "cbm" or self.sigmoidal_prob:
                if set(given if isinstance(given, tuple) else [given]) - {None, plain}:
                    raise ValueError(f"{key!r} is supported for a logit CBM only")
            elif given is None and any(other is not None for other, _ in values.values()):
                raise ValueError(f"{key!r} is missing, and its counterpart is stated")
        return self


def read_config(config: str | os.PathLike[str] | Mapping[str, Any]) -> ImportConfig:
    """Reads and checks the config, from a JSON file or from its content."""
    source = "The config" if isinstance(config, Mapping) else str(config)
    try:
        stated = dict(config) if isinstance(config, Mapping) else _read_json(Path(config))
        return ImportConfig.model_validate(_known_keys(stated))
    except pydantic.ValidationError as error:
        problem = describe_invalid(error)
    except (json.JSONDecodeError, RecursionError) as error:
        problem = f"it is not valid JSON ({error})"
    except ValueError as error:
        problem = str(error)
    ending = "" if problem.endswith(("?", ".")) else "."
    raise InvalidInputError(f"{source} cannot be used: {problem}{ending}", reason="INVALID_CONFIG")


def _read_json(path: Path) -> dict[str, Any]:
    stated = json.load(open_text(path), object_pairs_hook=_without_repeats)
    if not isinstance(stated, dict):
        raise ValueError("it must be a JSON object")
    return stated


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f"the key {quoted(key)} is there twice")
    return dict(pairs)


def _known_keys(stated: dict[str, Any]) -> dict[str, Any]:
    """Keeps the keys that matter, and refuses an unknown one: it might change the result."""
    known = [field.alias or name for name, field in ImportConfig.model_fields.items()]
    for key in sorted(stated.keys() - {*known, *_TRAINING_ONLY.split(), *_SYNONYMS.values()}):
        hint = suggestion(key, known, "Delete it if it does not change any answer.")
        raise ValueError(f"the key {quoted(key)} is unknown. {hint}")
    by_synonym = {key: stated[other] for key, other in _SYNONYMS.items() if other in stated}
    return by_synonym | {key: stated[key] for key in known if key in stated}
