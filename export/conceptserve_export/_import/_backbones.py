"""The authors' backbone, as one of ours."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from conceptserve_runtime._common import InvalidInputError, quoted, suggestion
from conceptserve_train._backbones import ImageBackbone, TableBackbone
from conceptserve_train._families import ACTIVATIONS, Activation
from ._checkpoint import Checkpoint
from ._config import ImportConfig

# In these, the last linear layer gives the output.
_NETWORKS = ("resnet", "resnext", "wide_resnet", "densenet")


@dataclass(frozen=True)
class Trunk:
    """A loaded backbone. That of a CBM stops before the layer that gives the concepts."""

    module: ImageBackbone | TableBackbone
    width: int
    #: 0 for images.
    features: int
    #: A CBM's concept layer.
    last_layer: dict[str, Tensor] | None


def load_backbone(config: ImportConfig, checkpoint: Checkpoint) -> Trunk:
    """The embedding models keep the last layer: with a ResNet, h has its 1000 outputs."""
    stated, is_cbm = config.backbone, config.family == "cbm"
    prefix = stated.prefix or ("x2c_model" if is_cbm else "pre_concept_model")
    body: nn.Module
    if stated.type == "linear":
        body, last_name = nn.Identity(), prefix
        inputs = stated.in_features or config.n_features or checkpoint.matrix_shape(prefix)[1]
    else:
        body, attribute, inputs = _without_last_layer(stated.type)
        checkpoint.fill(body, prefix)
        last_name = f"{prefix}.{attribute}"
    if is_cbm:
        outputs = config.n_concepts + config.extra_dims
    else:
        outputs = stated.out_features or checkpoint.matrix_shape(last_name)[0]
    last = checkpoint.linear([last_name], outputs, inputs)

    width, concept_layer = inputs, last if is_cbm else None
    # A lone linear layer stays in the backbone, which would otherwise be an empty graph.
    if not is_cbm or stated.activation != "none" or stated.type == "linear":
        body, width = nn.Sequential(body, _Layer(last, stated.activation)), outputs
        if is_cbm:
            concept_layer = {"weight": torch.eye(width), "bias": torch.zeros(width)}

    if (images := config.preprocessing) is None:
        return Trunk(TableBackbone(body, inputs), width, inputs, concept_layer)
    if (side := images.for_manifest().height) > images.size:
        body = nn.Sequential(_CentreCrop(side, images.size), body)
    return Trunk(ImageBackbone(body, images.mean, images.std), width, 0, concept_layer)


def _without_last_layer(name: str) -> tuple[nn.Module, str, int]:
    from torchvision import models

    known = [model for model in models.list_models(models) if model.startswith(_NETWORKS)]
    if (name := name.removeprefix("torchvision/")) not in known:
        hint = suggestion(name, ["linear", *known], f"It may be linear, {', '.join(known)}.")
        raise InvalidInputError(
            f"The backbone {quoted(name)} cannot be imported. {hint}", reason="UNKNOWN_BACKBONE"
        )
    net = models.get_model(name, weights=None)
    attribute = "fc" if hasattr(net, "fc") else "classifier"
    inputs = getattr(net, attribute).in_features
    setattr(net, attribute, nn.Identity())
    return net, attribute, inputs


class _Layer(nn.Linear):
    def __init__(self, state: dict[str, Tensor], activation: Activation) -> None:
        super().__init__(state["weight"].shape[1], state["weight"].shape[0])
        self.load_state_dict(state)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](super().forward(input))


class _CentreCrop(nn.Module):
    def __init__(self, side: int, size: int) -> None:
        super().__init__()
        self.start = round((side - size) / 2)
        self.end = self.start + size

    def forward(self, images: Tensor) -> Tensor:
        return images[:, :, self.start : self.end, self.start : self.end]
