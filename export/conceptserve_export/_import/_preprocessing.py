"""How the pictures that a checkpoint was tested on were prepared."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing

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


class ImagePreparation(BaseModel):
    """Resize to `resize_to`, crop the centre to `size`, scale to [0, 1], then normalise."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    size: int = Field(ge=32, le=4096)
    resize: Literal["stretch", "shorter_side", "none"]
    resize_to: int | None = Field(default=None, le=4096)
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, given: Any) -> Any:
        if isinstance(given, str) and given.casefold() not in _PRESETS:
            raise ValueError(f"the named ones are {', '.join(_PRESETS)}")
        return _PRESETS[given.casefold()] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_resize_to(self) -> Self:
        if self.resize_to is not None and (self.resize == "none" or self.resize_to < self.size):
            raise ValueError("'resize_to' needs a resize, and is at least 'size'")
        return self

    def for_manifest(self) -> Preprocessing:
        """A manifest cannot crop after stretching, so that crop is left to the encoder."""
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
