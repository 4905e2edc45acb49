"""Translates the tensors after a checkpoint's backbone into one of our families."""

import logging
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from conceptserve_train._data import Samples, embed
from conceptserve_train._families import CBM, Family, IntCEM, family_options, find_family
from conceptserve_train._runs import Network
from ._checkpoint import Checkpoint, LoadedBackbone
from ._config import ImportConfig

_log = logging.getLogger(__name__)

_State = dict[str, Tensor]
#: Our family's name, its options, and its tensors.
_Translation = tuple[str, dict[str, Any], _State]
_POLICY = "concept_rank_model"
_NEVER_CHOSEN = -1000.0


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
