"""What a checkpoint does not record, under the authors' names. Nothing that matters is guessed."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

from conceptserve_train._families import Activation
from ._preprocessing import ImagePreparation

_ARCHITECTURES = {
    "conceptbottleneckmodel": "cbm",
    "conceptembeddingmodel": "cem",
    "intawareconceptembeddingmodel": "intcem",
    "hybrid-cbm": "cbm",
}


def _activation(name: Any) -> Any:
    spelt = str(name).casefold().replace("_", "")
    return "none" if spelt == "identity" else spelt


def _family(name: Any) -> Any:
    spelt = str(name).strip().casefold()
    return _ARCHITECTURES.get(spelt, spelt)


# null is a statement here, "no activation", and differs from leaving the key out.
_Activation = Annotated[Activation, BeforeValidator(_activation)]
_Family = Annotated[Literal["cbm", "cem", "intcem", "mixcem"], BeforeValidator(_family)]


class BackboneConfig(BaseModel):
    """One linear layer over a row of features, or a torchvision network."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: str
    prefix: str | None = None
    in_features: PositiveInt | None = None
    out_features: PositiveInt | None = None
    activation: _Activation = "none"


class ImportConfig(BaseModel):
    """A size or a switch left as None is read off the tensors, which settle it."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
    )

    family: _Family
    architecture: _Family | None = None
    n_concepts: int = Field(gt=0, le=100_000)
    n_tasks: int = Field(gt=0, le=100_000)
    n_features: PositiveInt | None = None
    backbone: BackboneConfig
    preprocessing: ImagePreparation | None = None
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
        """Without its loss, the policy is there but was never trained."""
        return self.family == "intcem" and self.intervention_weight != 0

    @field_validator("backbone", mode="before")
    @classmethod
    def _allow_a_name_alone(cls, backbone: Any) -> Any:
        return {"type": backbone} if isinstance(backbone, str) else backbone

    @model_validator(mode="after")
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

    @model_validator(mode="after")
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

    @model_validator(mode="after")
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
