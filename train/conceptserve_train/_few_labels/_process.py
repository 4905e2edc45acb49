"""A Gaussian-process classifier of concepts, from each row's class and its features.

A concept's logit is a constant, plus a term for the class, plus a linear function of the features.
The posterior is Laplace's approximation (Rasmussen and Williams, 2006, section 3.4). How much class
and features may each say is set for every concept by the marginal likelihood of its labels.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._decision import task_of

# The prior variances of the logit's three parts.
_OF_CONSTANT = 4.0
_OF_CLASS, _OF_FEATURES = (0.5, 4.0, 16.0, 48.0), (0.5, 4.0, 32.0, 256.0)
# Enough to weigh those, and each further row costs by its cube.
_WEIGHING_ROWS = 150
_NEWTON_STEPS = 12
# So many standard deviations away, a feature says no more.
_FURTHEST = 5


@dataclass(frozen=True)
class Clues:
    """What every row has: its class as `targets` [N, L], and `features` [N, width]."""

    targets: Tensor
    features: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor | slice) -> "Clues":
        """Returns some of the rows."""
        return Clues(self.targets[rows], self.features[rows])

    def kernel_parts(self, others: "Clues") -> Tensor:
        """Returns [2, N, M]: how alike each pair of rows is, in class and in features."""
        return torch.stack([self.targets @ others.targets.T, self.features @ others.features.T])


def clues_of(schema: Schema, labels: Tensor, features: Tensor, like: Tensor) -> Clues:
    """Standardises the features as those `like` them, and scales a row to about unit length."""
    mean = like.double().nanmean(dim=0)
    spread = (like - mean).square().nanmean(dim=0).sqrt()
    varies = spread > 1e-7 * mean.abs()
    z = ((features - mean) / spread)[:, varies].nan_to_num(0).clamp(-_FURTHEST, _FURTHEST)
    targets = torch.from_numpy(task_of(schema).targets(labels.numpy()))
    return Clues(targets.float(), (z / math.sqrt(z.shape[1] or 1)).float())


class ConceptProcess:
    """One concept's posterior, given its `truth` [n] on the `labelled` rows. They may be none."""

    def __init__(self, labelled: Clues, truth: Tensor) -> None:
        self._labelled, parts = labelled, labelled.kernel_parts(labelled).double()
        grid = torch.cartesian_prod(torch.tensor(_OF_CLASS), torch.tensor(_OF_FEATURES)).double()
        few = torch.randperm(len(truth), generator=torch.Generator().manual_seed(0))
        few = few[:_WEIGHING_ROWS]
        evidence = _laplace(_kernel(grid, parts[:, few][:, :, few]), truth[few].double())[-1]
        self.variances = (evidence.softmax(dim=0) @ grid.log()).exp()
        weights, root, lower, _ = _laplace(_kernel(self.variances[None], parts), truth.double())
        self._weights = weights[0].float()
        self._whitening = torch.linalg.solve_triangular(
            lower[0], root[0].diag(), upper=False
        ).float()

    def probabilities(self, rows: Clues) -> Tensor:
        """Returns the chance [N] that each row has the concept, allowing for what is unknown."""
        mean, explained = self._against(rows)
        own = torch.stack([rows.targets.square().sum(dim=1), rows.features.square().sum(dim=1)])
        prior = _kernel(self.variances.float(), own)
        return moderated(mean, prior - explained.square().sum(dim=1))

    def logits(self, rows: Clues, parts: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits' mean [N] and covariance [N, N]. `parts` are the rows' own."""
        mean, explained = self._against(rows)
        return mean, _kernel(self.variances.float(), parts) - explained @ explained.T

    def _against(self, rows: Clues) -> tuple[Tensor, Tensor]:
        cross = _kernel(self.variances.float(), rows.kernel_parts(self._labelled))
        return cross @ self._weights, cross @ self._whitening.T


def moderated(mean: Tensor, variance: Tensor) -> Tensor:
    """The expected sigmoid of a Gaussian logit, by MacKay's approximation."""
    return torch.sigmoid(mean / (1 + math.pi / 8 * variance.clamp(min=0)).sqrt())


def _kernel(variances: Tensor, parts: Tensor) -> Tensor:
    return torch.add(torch.tensordot(variances, parts, dims=1), _OF_CONSTANT)


def _laplace(kernels: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For kernels [G, n, n]: the weights, the curvature's root, a Cholesky factor, evidence."""
    logits, identity = kernels.new_zeros(kernels.shape[:2]), torch.eye(len(truth))
    for _ in range(_NEWTON_STEPS):
        p = logits.sigmoid()
        root = (p * (1 - p)).sqrt()
        lower = torch.linalg.cholesky(identity + root[:, :, None] * kernels * root[:, None, :])
        pull = (root.square() * logits + truth - p)[..., None]
        weights = pull - root[..., None] * torch.cholesky_solve(
            root[..., None] * (kernels @ pull), lower
        )
        logits = (kernels @ weights)[..., 0]
    misfit = functional.softplus(logits) - truth * logits + 0.5 * weights[..., 0] * logits
    evidence = -(misfit + lower.diagonal(dim1=1, dim2=2).log()).sum(dim=1)
    return weights[..., 0], root, lower, evidence
