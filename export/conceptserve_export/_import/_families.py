"""Maps the authors' tensors and options onto our families."""

import logging
from typing import Any

import torch
from torch import Tensor

from conceptserve_runtime._bundle import Schema
from conceptserve_train._data import Samples, embed
from conceptserve_train._families import CBM, Family, IntCEM, family_options, find_family
from conceptserve_train._runs import Network
from ._backbones import Trunk
from ._checkpoint import Checkpoint
from ._config import ImportConfig
from ._policy import load_policy, policy_options

_log = logging.getLogger(__name__)

_State = dict[str, Tensor]
#: Our family's name, its options, and its tensors.
_Translation = tuple[str, dict[str, Any], _State]


def load_family(
    config: ImportConfig, checkpoint: Checkpoint, schema: Schema, trunk: Trunk
) -> tuple[str, Family]:
    """Our name for the family, and the family with the checkpoint's weights."""
    translate = {"cbm": _cbm, "mixcem": _mixcem}.get(config.family, _cem)
    name, options, state = translate(config, checkpoint, trunk)
    family = find_family(name)(schema, trunk.width, family_options(name, options))
    family.load_state_dict(family.state_dict() | state)
    if isinstance(family, IntCEM):
        load_policy(family.policy, config, checkpoint)
    return name, family


@torch.no_grad()
def fit_percentiles(network: Network, train: Samples) -> None:
    """A logit CBM's "absent" and "present": the 5th and 95th percentiles of its training logits."""
    family = network.family
    assert isinstance(family, CBM)
    logits = family.concept_layer(embed(network.backbone, train, torch.device("cpu")))
    absent, present = logits.quantile(torch.tensor([0.05, 0.95]), dim=0)
    family.percentiles.load_state_dict({"absent": absent, "present": present})


def _cbm(config: ImportConfig, checkpoint: Checkpoint, trunk: Trunk) -> _Translation:
    assert trunk.last_layer
    state = _under("concept_layer", trunk.last_layer)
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


def _cem(config: ImportConfig, checkpoint: Checkpoint, trunk: Trunk) -> _Translation:
    options, state = _embeddings(config, checkpoint, trunk, "embeddings")
    bottleneck = config.n_concepts * options["embedding_size"]
    state |= _label_layer(config, checkpoint, "c2y_model.0", bottleneck)
    if config.has_policy:
        return "intcem", options | policy_options(config, checkpoint), state
    return "cem", options, state


def _mixcem(config: ImportConfig, checkpoint: Checkpoint, trunk: Trunk) -> _Translation:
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
    config: ImportConfig, checkpoint: Checkpoint, trunk: Trunk, ours: str
) -> tuple[dict[str, Any], _State]:
    generators = [f"concept_context_generators.{i}.0" for i in range(config.n_concepts)]
    scorers = [f"concept_prob_generators.{i}" for i in range(config.n_concepts)]
    size = config.emb_size or checkpoint.matrix_shape(generators[0])[0] // 2
    shared = config.shared_prob_gen
    if shared is None:
        shared = not any(f"{name}.bias" in checkpoint.tensors for name in scorers[1:])
    state = _under(ours, checkpoint.linear(generators, 2 * size, trunk.width))
    state |= _under("scorer", checkpoint.linear(scorers[:1] if shared else scorers, 1, 2 * size))
    activation = config.embedding_activation
    options = {"embedding_size": size, "embedding_activation": activation, "shared_scorer": shared}
    return options, state


def _label_layer(config: ImportConfig, checkpoint: Checkpoint, name: str, inputs: int) -> _State:
    state = checkpoint.linear([name], config.n_tasks, inputs)
    if config.n_tasks == 1:  # softmax([0, z]) is [1 - sigmoid(z), sigmoid(z)].
        state = {part: torch.cat([torch.zeros_like(one), one]) for part, one in state.items()}
    return _under("label_layer", state)


def _under(module: str, state: _State) -> _State:
    return {f"{module}.{name}": tensor for name, tensor in state.items()}
