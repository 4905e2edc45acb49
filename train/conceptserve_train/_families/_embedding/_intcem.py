"""IntCEM: Espinosa Zarlenga et al., "Learning to Receive Help", NeurIPS 2023."""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Objective
from .._layers import mix
from ._cem import CEM, EmbeddingOptions

_CLOSED = -1000.0


class IntCEMOptions(EmbeddingOptions):
    #: The weight of the loss that teaches the policy (lambda_roll).
    policy_weight: float = Field(default=1.0, ge=0)
    #: How much more a mistake costs after each further correction (gamma).
    task_discount: float = Field(default=1.1, gt=0)
    policy_layers: tuple[int, ...] = (128, 128, 64, 64)
    policy_batch_norm: bool = True
    #: The most groups that are corrected before a rollout starts at 2, and grows by this factor a
    #: batch until it is all of them. So does the longest rollout, up to `max_horizon`.
    horizon_growth: float = Field(default=1.005, ge=1)
    max_horizon: int = Field(default=6, ge=1)


class IntCEM(CEM):
    """A CEM that rehearses corrections in training, and learns which group to ask about next."""

    Options = IntCEMOptions
    only_mixes = takes_every_task = False  # Its policy reads the whole bottleneck.
    options: IntCEMOptions

    def __init__(self, schema: Schema, width: int, options: IntCEMOptions) -> None:
        super().__init__(schema, width, options)
        inputs = self.n_concepts * (options.embedding_size + 1)
        layers: list[nn.Module] = []
        for size, next_size in pairwise([inputs, *options.policy_layers, len(schema.groups)]):
            layers += [nn.BatchNorm1d(size)] if options.policy_batch_norm else []
            layers += [nn.Linear(size, next_size), nn.LeakyReLU()]
        self.policy = nn.Sequential(*layers[:-1])
        self.horizon = nn.Buffer(torch.tensor(float(min(2, options.max_horizon))))

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Predicts as CEM does, and adds the policy's scores."""
        outputs = super().predict(p, context, mask, q)
        return outputs | {"policy_scores": self._policy_scores(outputs["bottleneck"], mask)}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the loss over a rollout of the policy, which learns to imitate an oracle."""
        z, context = self.score(batch.h)
        p, pairs = z.sigmoid(), context.reshape(-1, *self.embeddings.shape)

        def bottleneck(mask: Tensor) -> Tensor:
            # A blend, not a choice: the task loss reaches the policy through the mask.
            return mix(p + mask * batch.known * (batch.concepts - p), pairs)

        mask = self.random_corrections(batch, self.options.intervention_rate)
        first_logits = self.label_layer(bottleneck(mask).flatten(1))
        mask = self._with_more_groups(mask)
        c = bottleneck(mask)
        logits, gains = self.label_layer(c.flatten(1)), self._group_gains(batch, p, pairs)
        steps, policy_loss = self._draw_horizon(), z.new_zeros(())
        for _ in range(steps):
            used = mask.detach() @ self.membership.T > 0.5  # [N, G]
            scores = self._policy_scores(c, mask).masked_fill(used, _CLOSED)
            best = _oracle_choice(logits.detach()[:, None] + gains, batch.labels, used)
            surprise = functional.cross_entropy(scores, best, reduction="none")
            policy_loss = policy_loss + (surprise * ~used.all(dim=1)).mean() / steps
            mask = mask + (functional.gumbel_softmax(scores, hard=True) * ~used) @ self.membership
            c = bottleneck(mask)
            logits = self.label_layer(c.flatten(1))

        late = self.options.task_discount**steps
        task_loss = objective.task(first_logits, batch) + late * objective.task(logits, batch)
        return (
            task_loss / (1 + late)
            + self.options.concept_weight * objective.concept(z, batch)
            + self.options.policy_weight * policy_loss
        )

    def _policy_scores(self, c: Tensor, mask: Tensor) -> Tensor:
        scores: Tensor = self.policy(torch.cat([c.flatten(1), mask], dim=1))
        return scores

    @torch.no_grad()
    def _group_gains(self, batch: Batch, p: Tensor, pairs: Tensor) -> Tensor:
        """[N, G, L]: what correcting each group adds to the logits; the label layer is linear."""
        present, absent = pairs.unbind(dim=2)
        moves = (batch.known * (batch.concepts - p))[..., None] * (present - absent)  # [N, K, m]
        weights = self.label_layer.weight.unflatten(1, (self.n_concepts, -1))  # [L, K, m]
        gains: Tensor = self.membership @ torch.einsum("nkm,lkm->knl", moves, weights).flatten(1)
        return gains.reshape(len(gains), len(p), -1).transpose(0, 1)

    def _with_more_groups(self, mask: Tensor) -> Tensor:
        """Corrects further groups at random, so that training sees every stage of a review."""
        if not self.training:
            return mask
        groups = len(self.membership)
        self.horizon.copy_((self.horizon * self.options.horizon_growth).clamp(max=groups))
        used = mask @ self.membership.T > 0.5
        turns = (torch.rand(used.shape, device=mask.device) + used).argsort(dim=1).argsort(dim=1)
        counts = torch.randint(int(self.horizon), (len(mask), 1), device=mask.device)
        return torch.maximum(mask, (turns < counts).float() @ self.membership)

    def _draw_horizon(self) -> int:
        longest = min(int(self.horizon), self.options.max_horizon)
        return 1 + int(torch.randint(longest, ())) if self.training else 0


def _oracle_choice(candidate_logits: Tensor, labels: Tensor, used: Tensor) -> Tensor:
    """The open group whose correction gives the true class its highest probability."""
    rows = torch.arange(len(labels), device=labels.device)
    of_true_class = candidate_logits.log_softmax(dim=2)[rows, :, labels]
    return of_true_class.masked_fill(used, -torch.inf).argmax(dim=1)
