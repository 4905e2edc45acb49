"""How a model's pictures are prepared. A run and its bundles keep this for good."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Preprocessing(BaseModel):
    """How a picture of any size becomes the encoder's `height` by `width` input."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    height: int = Field(gt=0, le=4096)
    width: int = Field(gt=0, le=4096)
    # "stretch" keeps the whole picture and not its aspect ratio. "shorter_side" scales that side
    # to `shorter_side` pixels and crops the centre. "none" only crops, padding with black.
    resize: Literal["stretch", "shorter_side", "none"] = "stretch"
    shorter_side: int | None = Field(default=None, gt=0, le=8192)

    @model_validator(mode="after")
    def _check_shorter_side(self) -> Self:
        if (self.resize == "shorter_side") != (self.shorter_side is not None):
            raise ValueError("`shorter_side` goes with the resize of that name, and only with it")
        return self
