"""A backbone and a family, together: the model that a run stores."""

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError
from conceptserve_train._backbones import (
    FillingBackbone,
    FlaggingBackbone,
    ImageBackbone,
    Standardise,
    TableBackbone,
    mlp,
    named_backbone,
)
from conceptserve_train._config import TrainConfig
from conceptserve_train._families import Family, family_options, find_family


class Network(nn.Module):
    """input -> backbone -> embedding -> neck -> h -> family."""

    def __init__(self, backbone: nn.Module, family: Family, width: int) -> None:
        super().__init__()
        self.backbone, self.width = backbone, width
        # Fitted to a frozen backbone's features, whose scale training cannot adjust.
        self.neck = Standardise(width)
        self.family = family

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's `concept_probs` and `context`."""
        return self.family.encode(self.neck(self.backbone(inputs)))


def build_backbone(
    config: TrainConfig,
    features: int,
    own: nn.Module | None,
    *,
    with_weights: bool,
    allow_missing: bool = False,
) -> ImageBackbone | TableBackbone:
    """Wraps the user's `own` module, or builds the one that `config` names."""
    if not features:
        if own is None:
            return named_backbone(config, with_weights=with_weights)
        return ImageBackbone(own)
    layers = () if find_family(config.family).reads_columns else config.hidden_layers
    if allow_missing and own is None and layers:
        return FlaggingBackbone(features, layers)
    net = mlp([features, *layers]) if own is None else own
    return (FillingBackbone if allow_missing else TableBackbone)(net, features)


def build_network(
    config: TrainConfig, schema: Schema, backbone: nn.Module, example: Tensor
) -> Network:
    """Runs `example`, a batch of inputs, to learn how wide the backbone's output is."""
    try:
        with torch.no_grad():
            width = backbone.eval()(example).shape[1]
    except (RuntimeError, AssertionError, ValueError, AttributeError) as error:
        raise InvalidInputError(
            f"The backbone does not turn inputs of the shape {list(example.shape[1:])} into one "
            f"tensor of features: {error}",
            reason="BACKBONE_MISMATCH",
        ) from error
    options = family_options(config.family, config.options)
    return Network(backbone, find_family(config.family)(schema, width, options), width)
