"""CMR: Debot et al., "Interpretable Concept-Based Memory Reasoning", NeurIPS 2024.

The rules are parameters, not decoded embeddings. The selector also reads the concepts, so that a
correction can bring in another rule, and training adds the soundness term of `_logic`.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from conceptserve_train._backbones import mlp
from .._base import Batch, Family, FamilyOptions, Objective
from . import _logic


class CMROptions(FamilyOptions):
    rules_per_class: int = Field(default=8, ge=1)
    #: Draws each rule towards the samples that it is selected for (beta).
    prototype_weight: float = Field(default=0.1, ge=0)
    soundness_weight: float = Field(default=1.0, ge=0)


class CMR(Family):
    """A fixed book of rules for each class. A network selects among them; the concepts run them."""

    Options = CMROptions
    fast_learners = ("memory",)
    options: CMROptions

    def __init__(self, schema: Schema, width: int, options: CMROptions) -> None:
        super().__init__(schema, width, options)
        self.book = (self.n_classes, options.rules_per_class)
        rules = self.n_classes * options.rules_per_class
        self.input_layer = nn.Linear(width, self.n_concepts + rules)
        self.selector = nn.Sequential(mlp([self.n_concepts, 64]), nn.Linear(64, rules))
        self.memory = nn.Embedding(rules, self.n_concepts * 3)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concept logits, and the input's preference for each rule as the context."""
        outputs = self.input_layer(h)
        return outputs[:, : self.n_concepts], outputs[:, self.n_concepts :]

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Runs the selected rules on `q`."""
        # What is served is the book as it is printed: each role is one of the three.
        roles = self._roles()
        present, absent, _ = (roles == roles.amax(dim=3, keepdim=True)).float().unbind(dim=3)
        true = self._selection(context, q) + _logic.log_truth(present, absent, q[:, None, None])
        rules = torch.arange(self.book[1], device=q.device)
        best = (true.argmax(dim=2, keepdim=True) == rules).float()  # [N, L, R]
        chosen = (best[..., None] * _logic.literals(present, absent)).sum(dim=2)
        return {"logits": true.logsumexp(dim=2), "rule_literals": chosen}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the rules' loss on the true concepts, with the concept and soundness terms."""
        z, context = self.score(batch.h)
        truth = batch.truth_or(z.sigmoid())
        present, absent, irrelevant = self._roles().unbind(dim=3)  # [L, R, K]
        c, selection = truth[:, None, None], self._selection(context, truth)
        true = _logic.log_truth(present, absent, c)  # [N, L, R]
        likeness = (present * c + absent * (1 - c) + irrelevant / 2 + 1e-6).log().sum(dim=3)

        holds = (selection + true + self.options.prototype_weight * likeness).logsumexp(dim=2)
        fails = (selection + _logic.log_falsity(true)).logsumexp(dim=2)
        classes = torch.arange(self.n_classes, device=z.device).repeat_interleave(self.book[1])
        unsound = _logic.unsoundness(
            present.flatten(0, 1), absent.flatten(0, 1), classes, truth, batch
        )
        return (
            _logic.one_against_rest(holds, fails, batch, objective)
            + self.options.concept_weight * objective.concept(z, batch)
            + self.options.soundness_weight * unsound
        )

    def _roles(self) -> Tensor:
        """[L, R, K, 3]: present, absent or irrelevant."""
        return self.memory.weight.reshape(*self.book, self.n_concepts, 3).softmax(dim=3)

    def _selection(self, context: Tensor, c: Tensor) -> Tensor:
        logits: Tensor = context + self.selector(2 * c - 1)
        return logits.reshape(-1, *self.book).log_softmax(dim=2)
