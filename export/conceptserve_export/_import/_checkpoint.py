"""Reads the authors' checkpoint, and loads its backbone."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from conceptserve_runtime._common import InvalidInputError, quoted, suggestion
from conceptserve_train._backbones import ImageBackbone, TableBackbone, read_weights, require_tensor
from conceptserve_train._families import ACTIVATIONS, Activation
from ._config import ImportConfig

_log = logging.getLogger(__name__)

_NEVER_READ = re.compile(
    r"(loss_concept|loss_task|concept_rank_model|global_c2y_model)\..+|.+\.num_batches_tracked"
    r"|global_concept_context_generators\..+"
    r"|horizon_limit|current_steps|concept_scales|ood_uncertainty_thresh"
)
# In these, the last linear layer gives the output.
_NETWORKS = ("resnet", "resnext", "wide_resnet", "densenet")


class Checkpoint:
    """A checkpoint's tensors by the authors' names, with an account of those that were used."""

    def __init__(self, path: Path) -> None:
        self._path, self.tensors = path, read_weights(path)
        self._used: set[str] = set()

    def take(self, name: str, shape: Sequence[int]) -> Tensor:
        """Returns a tensor as float32, after checking its shape and its values."""
        tensor = require_tensor(self.tensors, name, shape, str(self._path)).detach().float()
        if not tensor.isfinite().all():
            raise InvalidInputError(
                f"In {self._path}, {name!r} has values that are not finite numbers.",
                reason="TENSOR_NOT_FINITE",
            )
        self._used.add(name)
        return tensor

    def matrix_shape(self, name: str) -> tuple[int, int]:
        """The outputs and inputs of a linear layer."""
        found = self.tensors.get(name := f"{name}.weight")
        if found is not None and (found.ndim != 2 or not found.numel()):
            raise InvalidInputError(
                f"In {self._path}, {name!r} has the shape {list(found.shape)}, and the model "
                "needs a matrix.",
                reason="TENSOR_MISSHAPEN",
            )
        outputs, inputs = self.take(name, () if found is None else found.shape).shape
        return outputs, inputs

    def linear(self, names: Sequence[str], outputs: int, inputs: int) -> dict[str, Tensor]:
        """The `weight` and `bias` of linear layers that read the same inputs, as one layer."""
        return {
            part: torch.cat([self.take(f"{name}.{part}", shape) for name in names])
            for part, shape in (("weight", (outputs, inputs)), ("bias", (outputs,)))
        }

    def fill(self, module: nn.Module, prefix: str) -> None:
        """Loads the tensors under `prefix` into a module that is laid out as the authors' is."""
        state = module.state_dict()
        for name, own in state.items():
            if own.is_floating_point():
                state[name] = self.take(f"{prefix}.{name}", own.shape)
        module.load_state_dict(state)

    def check_unused(self) -> None:
        """Raises for a tensor left over in a module that was read, and warns of any others."""
        unused = [n for n in self.tensors if n not in self._used and not _NEVER_READ.fullmatch(n)]
        modules = {name.partition(".")[0] for name in self._used}
        for name in sorted(unused):
            if name.partition(".")[0] in modules:
                raise InvalidInputError(
                    f"{self._path} has the tensor {name!r}, for which the model in the config has "
                    "no place. Check its sizes, 'backbone', 'c2y_layers' and 'shared_prob_gen'.",
                    reason="TENSOR_UNEXPECTED",
                )
        if unused:
            _log.warning("These tensors are not used: %s.", quoted(unused, limit=400))


@dataclass(frozen=True)
class LoadedBackbone:
    """A loaded backbone. That of a CBM stops before the layer that gives the concepts."""

    module: ImageBackbone | TableBackbone
    width: int
    #: 0 for images.
    features: int
    #: A CBM's concept layer.
    last_layer: dict[str, Tensor] | None


def load_backbone(config: ImportConfig, checkpoint: Checkpoint) -> LoadedBackbone:
    """Loads the backbone. Embedding models keep its last layer: a ResNet's h has 1000 values."""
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
        return LoadedBackbone(TableBackbone(body, inputs), width, inputs, concept_layer)
    if (side := images.for_manifest().height) > images.size:
        body = nn.Sequential(_CentreCrop(side, images.size), body)
    return LoadedBackbone(ImageBackbone(body, images.mean, images.std), width, 0, concept_layer)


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
    """A loaded linear layer with its activation."""

    def __init__(self, state: dict[str, Tensor], activation: Activation) -> None:
        super().__init__(state["weight"].shape[1], state["weight"].shape[0])
        self.load_state_dict(state)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](super().forward(input))


class _CentreCrop(nn.Module):
    """Crops square images to their centre."""

    def __init__(self, side: int, size: int) -> None:
        super().__init__()
        self.start = round((side - size) / 2)
        self.end = self.start + size

    def forward(self, images: Tensor) -> Tensor:
        """Crops [N, 3, side, side] to [N, 3, size, size]."""
        return images[:, :, self.start : self.end, self.start : self.end]
