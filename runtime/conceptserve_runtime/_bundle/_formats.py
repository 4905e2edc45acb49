"""How a model's texts, signals or graphs are prepared. A run and its bundles keep this for good."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

#: A text model's tokenizer, in the format of the `tokenizers` library.
TOKENIZER_FILE = "tokenizer.json"
_CONFIG = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TextFormat(BaseModel):
    """What a model reads of a text."""

    model_config = _CONFIG

    #: A longer text is cut. The tokenizer's own marks, such as [CLS], count.
    max_tokens: int = Field(ge=8, le=8192)


class SignalFormat(BaseModel):
    """The channels that a model reads, and how long and how finely they are sampled."""

    model_config = _CONFIG

    channels: tuple[str, ...] = Field(min_length=1)
    #: One for each channel. Empty where the training files did not say.
    units: tuple[str, ...]
    #: The samples a second. None if the training files did not say.
    rate: float | None = Field(default=None, gt=0)
    samples: int = Field(ge=16, le=1 << 22)

    @model_validator(mode="after")
    def _check_units(self) -> Self:
        if len(self.units) != len(self.channels):
            raise ValueError("`units` must have one entry for each of `channels`")
        return self


class GraphFormat(BaseModel):
    """The features of a graph's nodes and edges that a model reads."""

    model_config = _CONFIG

    node_features: int = Field(ge=0)
    edge_features: int = Field(ge=0)
    #: Whether it tells an edge's two directions apart.
    directed: bool = False
    #: Those of the nodes' features. Empty if the training files did not say.
    feature_names: tuple[str, ...] = ()
