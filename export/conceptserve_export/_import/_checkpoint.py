"""Reads the authors' checkpoint, and maps its tensors onto our backbone and family."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError, quoted, suggestion
from conceptserve_train._backbones import ImageBackbone, TableBackbone, read_weights, require_tensor
from conceptserve_train._data import Samples, embed
from conceptserve_train._families import (
    ACTIVATIONS,
    CBM,
    Activation,
    Family,
    IntCEM,
    family_options,
    find_family,
)
from conceptserve_train._runs import Network
from ._config import ImportConfig

_log = logging.getLogger(__name__)

_NEVER_READ = re.compile(
    r"(loss_concept|loss_task|concept_rank_model|global_c2y_model)\..+|.+\.num_batches_tracked"
    r"|global_concept_context_generators\..+"
    r"|horizon_limit|current_steps|concept_scales|ood_uncertainty_thresh"
)
# In these, the last linear layer gives the output.
_NETWORKS = ("resnet", "resnext", "wide_resnet", "densenet")

_State = dict[str, Tensor]
#: Our family's name, its options, and its tensors.
_Translation = tuple[str, dict[str, Any], _State]
_POLICY = "concept_rank_model"
_NEVER_CHOSEN = -1000.0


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


def load_family(
    config: ImportConfig, checkpoint: Checkpoint, schema: Schema, trunk: LoadedBackbone
) -> tuple[str, Family]:
    """Returns our name for the family, and the family with the checkpoint's weights."""
    translate = {"cbm": _cbm, "mixcem": _mixcem}.get(config.family, _cem)
    name, options, state = translate(config, checkpoint, trunk)
    family = find_family(name)(schema, trunk.width, family_options(name, options))
    family.load_state_dict(family.state_dict() | state)
    if isinstance(family, IntCEM):
        load_policy(family.policy, config, checkpoint)
    return name, family


@torch.no_grad()
def fit_percentiles(network: Network, train: Samples) -> None:
    """Sets a logit CBM's "absent" and "present" to the 5th and 95th percentile in training."""
    family = network.family
    assert isinstance(family, CBM)
    logits = family.concept_layer(embed(network.backbone, train))
    absent, present = logits.quantile(torch.tensor([0.05, 0.95]), dim=0)
    family.percentiles.load_state_dict({"absent": absent, "present": present})


def _cbm(config: ImportConfig, checkpoint: Checkpoint, trunk: LoadedBackbone) -> _Translation:
    assert trunk.last_layer
    state = _prefixed("concept_layer", trunk.last_layer)
    state |= _label_layer(config, checkpoint, "c2y_model.0", config.n_concepts + config.extra_dims)
    if config.extra_dims:
        activation = "sigmoid" if config.sigmoidal_extra_capacity else config.bottleneck_nonlinear
        options = {"extra_units": config.extra_dims, "extra_activation": activation}
        return "hybrid-cbm", options, state
    if not config.sigmoidal_prob and not config.lacks_percentiles:
        ones = torch.ones(config.n_concepts)
        state["percentiles.present"] = ones * torch.tensor(config.active_intervention_values)
        state["percentiles.absent"] = ones * torch.tensor(config.inactive_intervention_values)
    return "cbm", {"bottleneck": "sigmoid" if config.sigmoidal_prob else "logit"}, state


def _cem(config: ImportConfig, checkpoint: Checkpoint, trunk: LoadedBackbone) -> _Translation:
    options, state = _embeddings(config, checkpoint, trunk, "embeddings")
    bottleneck = config.n_concepts * options["embedding_size"]
    state |= _label_layer(config, checkpoint, "c2y_model.0", bottleneck)
    if not config.has_policy:
        return "cem", options, state
    # As stated, or else as the tensors have them.
    layers, batch_norm = config.int_model_layers, config.int_model_use_bn
    options["policy_layers"] = policy_sizes(checkpoint)[:-1] if layers is None else layers
    options["policy_batch_norm"] = _has_batch_norm(checkpoint) if batch_norm is None else batch_norm
    return "intcem", options, state


def _mixcem(config: ImportConfig, checkpoint: Checkpoint, trunk: LoadedBackbone) -> _Translation:
    options, state = _embeddings(config, checkpoint, trunk, "residuals")
    concepts, size = config.n_concepts, options["embedding_size"]
    label_layer = _label_layer(config, checkpoint, "c2y_model.1", concepts * size)
    scale = checkpoint.take("logit_temperatures", (concepts, config.n_tasks))[0, 0]
    state |= {name: scale * tensor for name, tensor in label_layer.items()}
    state["global_embeddings"] = checkpoint.take("concept_embeddings", (concepts, 2, size))
    state["platt_scale"] = checkpoint.take("concept_platt_scales", (concepts,))
    state["platt_bias"] = checkpoint.take("concept_platt_biases", (concepts,))
    options["gate_scale"] = config.temperature
    options["residual_dropout"] = 0 if config.deterministic else config.ood_dropout_prob
    if config.intervention_weight:
        _log.warning("A MixCEM's learned policy is not imported. Its answers are not affected.")
    return "mixcem", options, state


def _embeddings(
    config: ImportConfig, checkpoint: Checkpoint, trunk: LoadedBackbone, ours: str
) -> tuple[dict[str, Any], _State]:
    generators = [f"concept_context_generators.{i}.0" for i in range(config.n_concepts)]
    scorers = [f"concept_prob_generators.{i}" for i in range(config.n_concepts)]
    size = config.emb_size or checkpoint.matrix_shape(generators[0])[0] // 2
    shared = config.shared_prob_gen
    if shared is None:
        shared = not any(f"{name}.bias" in checkpoint.tensors for name in scorers[1:])
    state = _prefixed(ours, checkpoint.linear(generators, 2 * size, trunk.width))
    state |= _prefixed("scorer", checkpoint.linear(scorers[:1] if shared else scorers, 1, 2 * size))
    activation = config.embedding_activation
    options = {"embedding_size": size, "embedding_activation": activation, "shared_scorer": shared}
    return options, state


def _label_layer(config: ImportConfig, checkpoint: Checkpoint, name: str, inputs: int) -> _State:
    state = checkpoint.linear([name], config.n_tasks, inputs)
    if config.n_tasks == 1:  # softmax([0, z]) is [1 - sigmoid(z), sigmoid(z)].
        state = {part: torch.cat([torch.zeros_like(one), one]) for part, one in state.items()}
    return _prefixed("label_layer", state)


def _prefixed(module: str, state: _State) -> _State:
    return {f"{module}.{name}": tensor for name, tensor in state.items()}


def policy_sizes(checkpoint: Checkpoint) -> list[int]:
    """Returns the number of outputs of each linear layer of IntCEM's policy."""
    first, step = (1, 3) if _has_batch_norm(checkpoint) else (0, 2)
    sizes = [checkpoint.matrix_shape(f"{_POLICY}.{first}")[0]]
    for index in count(first + step, step):
        if not any(name.startswith(f"{_POLICY}.{index}.") for name in checkpoint.tensors):
            break
        sizes.append(checkpoint.matrix_shape(f"{_POLICY}.{index}")[0])
    return sizes


@torch.no_grad()
def load_policy(policy: nn.Sequential, config: ImportConfig, checkpoint: Checkpoint) -> None:
    """Loads IntCEM's policy. Concepts outside `concept_map` come last, and are never asked."""
    checkpoint.fill(policy[:-1], _POLICY)
    last = policy[-1]
    assert isinstance(last, nn.Linear)
    is_by_group = config.use_concept_groups and config.concept_map
    scored = len(config.concept_map or ()) if is_by_group else last.out_features
    state = checkpoint.linear([f"{_POLICY}.{len(policy) - 1}"], scored, last.in_features)
    last.weight.zero_()[:scored] = state["weight"]
    last.bias.fill_(_NEVER_CHOSEN)[:scored] = state["bias"]


def _has_batch_norm(checkpoint: Checkpoint) -> bool:
    return any(name.startswith(_POLICY) and "running_" in name for name in checkpoint.tensors)
