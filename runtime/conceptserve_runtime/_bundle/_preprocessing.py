"""How a model's pictures are prepared. A run and its bundles keep this for good."""

from typing import Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

#: The rules that new runs, and pictures shown without a model, are prepared by.
LATEST_EDITION: Final = 2


class SampleRange(BaseModel):
    """The values that become black and white, for one kind of samples of more than 8 bits."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # Integers by their bits, such as "12-bit". "rescaled" is DICOM in its modality's units.
    kind: str = Field(pattern=r"^(\d+-bit|float|rescaled)$")
    low: float
    high: float

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low > self.high:
            raise ValueError("`low` is above `high`")
        return self


class Preprocessing(BaseModel):
    """How a picture of any size becomes the encoder's `height` by `width` input."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    height: int = Field(gt=0, le=4096)
    width: int = Field(gt=0, le=4096)
    # "stretch" keeps the whole picture and not its aspect ratio. "shorter_side" scales that side
    # to `shorter_side` pixels and crops the centre. "none" only crops, padding with black.
    resize: Literal["stretch", "shorter_side", "none"] = "stretch"
    shorter_side: int | None = Field(default=None, gt=0, le=8192)
    # "simd" is five times faster, and about one grey level from Pillow, which stands in for it
    # where it is not installed. So a reader need not know this field.
    resizer: Literal["pillow", "simd"] = "pillow"
    # Which rules turn a file into pixels. Files that name none were written under the first.
    edition: Literal[1, 2] = 1
    # The ranges found in the training pictures: empty if all had 8 bits. With None, each picture
    # is scaled by its own range, as in the first edition and for a person to look at.
    sample_ranges: tuple[SampleRange, ...] | None = None

    @model_validator(mode="after")
    def _check_shorter_side(self) -> Self:
        if (self.resize == "shorter_side") != (self.shorter_side is not None):
            raise ValueError("`shorter_side` goes with the resize of that name, and only with it")
        return self

    @model_validator(mode="after")
    def _check_sample_ranges(self) -> Self:
        if self.edition == 1 and self.sample_ranges is not None:
            raise ValueError("the first `edition` has no `sample_ranges`")
        return self

    def stretched_to(self, side: int) -> Self:
        """Returns the same rules and ranges, for the whole picture as a square."""
        square = {"height": side, "width": side, "resize": "stretch", "shorter_side": None}
        return self.model_copy(update=square)
