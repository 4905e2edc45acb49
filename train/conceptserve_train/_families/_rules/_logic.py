"""Fuzzy conjunctions, for the families that answer through rules.

A rule is `present` and `absent` [..., K]: how strongly it demands each concept, and its negation.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .._base import Batch, Objective

# No literal is less true than this. Closer to zero, its log would magnify rounding errors.
_FLOOR = 0.01
# Rounding is a ramp from 0.48 to 0.52: at a step, two runtimes could land on different sides.
_STEEPNESS = 25


def log_truth(present: Tensor, absent: Tensor, c: Tensor) -> Tensor:
    """The log of the product of a rule's literals."""
    return (1 - (1 - _FLOOR) * (present * (1 - c) + absent * c)).log().sum(dim=-1)


def hard_log_truth(present: Tensor, absent: Tensor, c: Tensor) -> Tensor:
    """`log_truth` for roles of 0 or 1, on concepts that are rounded."""
    rounded = (0.5 + _STEEPNESS * (c - 0.5)).clamp(0, 1)
    return math.log(_FLOOR) * (present * (1 - rounded) + absent * rounded).sum(dim=-1)


def log_falsity(log_true: Tensor) -> Tensor:
    """Returns log(1 - truth)."""
    return (1 - (1 - _FLOOR) * log_true.exp()).log()


def one_against_rest(
    log_true: Tensor, log_false: Tensor, batch: Batch, objective: Objective
) -> Tensor:
    """Returns the loss for each formula's being true of its own class and false of the others."""
    own = functional.one_hot(batch.labels, log_true.shape[1]).bool()
    losses = -torch.where(own, log_true, log_false).sum(dim=1)
    return (objective.class_weights[batch.labels] * losses).mean()


def unsoundness(
    present: Tensor, absent: Tensor, classes: Tensor, truth: Tensor, batch: Batch
) -> Tensor:
    """How far rules [R, K] for `classes` [R] also hold for the batch's samples of other classes.

    Without this term the network that picks a rule can carry the answer itself, and pick an empty
    one. Neither DCR nor CMR has it.
    """
    if_absent, if_present = ((1 - (1 - _FLOOR) * part).log() for part in (present, absent))
    log_true = if_absent @ (1 - truth).T + if_present @ truth.T  # [R, N]
    others = classes[:, None] != batch.labels
    return -(log_falsity(log_true) * others).sum() / others.sum().clamp(min=1)


def literals(present: Tensor, absent: Tensor) -> Tensor:
    """The head's `rule_literals`: 1 for a concept, -1 for its negation, 0 if it is not named."""
    return (present > 0.5).float() - (absent > 0.5).float()
