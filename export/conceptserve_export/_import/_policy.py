"""IntCEM's policy, which is laid out as ours is."""

from itertools import count
from typing import Any

import torch
from torch import nn

from ._checkpoint import Checkpoint
from ._config import ImportConfig

_PREFIX = "concept_rank_model"
_NEVER_CHOSEN = -1000.0


def policy_sizes(checkpoint: Checkpoint) -> list[int]:
    """The outputs of each linear layer."""
    first, step = (1, 3) if _has_batch_norm(checkpoint) else (0, 2)
    sizes = [checkpoint.matrix_shape(f"{_PREFIX}.{first}")[0]]
    for index in count(first + step, step):
        if not any(name.startswith(f"{_PREFIX}.{index}.") for name in checkpoint.tensors):
            break
        sizes.append(checkpoint.matrix_shape(f"{_PREFIX}.{index}")[0])
    return sizes


def policy_options(config: ImportConfig, checkpoint: Checkpoint) -> dict[str, Any]:
    """As stated, or else as the tensors have it."""
    layers, batch_norm = config.int_model_layers, config.int_model_use_bn
    return {
        "policy_layers": policy_sizes(checkpoint)[:-1] if layers is None else layers,
        "policy_batch_norm": _has_batch_norm(checkpoint) if batch_norm is None else batch_norm,
    }


@torch.no_grad()
def load_policy(policy: nn.Sequential, config: ImportConfig, checkpoint: Checkpoint) -> None:
    """Concepts that `concept_map` leaves out are the last groups, and are never asked about."""
    checkpoint.fill(policy[:-1], _PREFIX)
    last = policy[-1]
    assert isinstance(last, nn.Linear)
    is_by_group = config.use_concept_groups and config.concept_map
    scored = len(config.concept_map or ()) if is_by_group else last.out_features
    state = checkpoint.linear([f"{_PREFIX}.{len(policy) - 1}"], scored, last.in_features)
    last.weight.zero_()[:scored] = state["weight"]
    last.bias.fill_(_NEVER_CHOSEN)[:scored] = state["bias"]


def _has_batch_norm(checkpoint: Checkpoint) -> bool:
    return any(name.startswith(_PREFIX) and "running_" in name for name in checkpoint.tensors)
