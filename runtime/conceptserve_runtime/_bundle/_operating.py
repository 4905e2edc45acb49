"""What a bundle is signed off with: its thresholds, when it refers, and its features' ranges."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

_CONFIG = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Threshold(BaseModel):
    """The probability from which one class is the decision, whichever is the most probable."""

    model_config = _CONFIG

    label: str
    #: The share of that class's cases that it was chosen to find. None if it was chosen for F1.
    sensitivity: float | None = Field(default=None, gt=0, lt=1)
    threshold: float = Field(ge=0, le=1)
    #: How sure the validation data leaves us that it finds that share.
    confidence: float | None = Field(default=None, ge=0, le=1)


class Referral(BaseModel):
    """When a decision is too uncertain to act on."""

    model_config = _CONFIG

    #: The error rate among the answers that are not referred, which it was chosen to stay within.
    max_error: float = Field(gt=0, lt=1)
    #: A decision that is less probable than this is referred.
    least_probability: float = Field(ge=0, le=1)


class AllowedRange(BaseModel):
    """The values that a user says a feature can have, and its unit. None is no limit."""

    model_config = _CONFIG

    min: float | None = None
    max: float | None = None
    unit: str = ""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        return self


class FeatureRange(AllowedRange):
    """A numeric feature's limits: outside `min` and `max` a row is refused."""

    #: The values seen in training.
    lowest: float
    highest: float
    #: Beyond these, a row is answered and referred.
    refer_below: float
    refer_above: float
