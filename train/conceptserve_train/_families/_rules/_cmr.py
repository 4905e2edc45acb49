"""CMR: Debot et al., "Interpretable Concept-Based Memory Reasoning", NeurIPS 2024.

The rules are parameters, not decoded embeddings. The selector also reads the concepts, so that a
correction can bring in another rule, and training adds the soundness term of `_logic`.
"""

from itertools import islice
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_runtime._logic import OTHERWISE, Names, cases, parse
from conceptserve_train._backbones import mlp
from .._base import Batch, Family, FamilyOptions, Objective
from . import _logic

# The most conjunctions that a person's rule for one class may come to.
_MOST_GIVEN = 64
# How `Manifest.rule_book` writes the three roles: present, absent and irrelevant.
_SIGNS = "10-"


class CMROptions(FamilyOptions):
    rules_per_class: int = Field(default=8, ge=1)
    #: Draws each rule towards the samples that it is selected for (beta).
    prototype_weight: float = Field(default=0.1, ge=0)
    soundness_weight: float = Field(default=1.0, ge=0)
    #: How often training starts the selector afresh, and keeps the rules.
    selector_resets: int = Field(default=3, ge=0)
    #: Whether a rule runs on concepts that are rounded to yes or no.
    hard_concepts: bool = True
    #: Expressions that are added to the book, and never change. `TrainConfig.logic` fills it.
    rules: dict[str, str] = Field(default_factory=dict)


class CMR(Family):
    """A fixed book of rules for each class. A network selects among them; the concepts run them."""

    Options = CMROptions
    fast_learners = ("memory",)
    options: CMROptions

    def __init__(self, schema: Schema, width: int, options: CMROptions) -> None:
        super().__init__(schema, width, options)
        self._stated = {label: text for label, text in options.rules.items() if text != OTHERWISE}
        given = [_given_roles(self._stated.get(label), label, schema) for label in schema.classes]
        self.book = (self.n_classes, options.rules_per_class + max(map(len, given)))
        rules = self.n_classes * self.book[1]
        self.input_layer = nn.Linear(width, self.n_concepts + rules)
        self.selector = nn.Sequential(mlp([self.n_concepts, 64]), nn.Linear(64, rules))
        self.memory = nn.Embedding(rules, self.n_concepts * 3)
        self.given = nn.Buffer(torch.zeros(*self.book, self.n_concepts, 3), persistent=False)
        for page, roles in zip(self.given, given, strict=True):
            page[: len(roles)] = roles

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concept logits, and the input's preference for each rule as the context."""
        outputs = self.input_layer(h)
        return outputs[:, : self.n_concepts], outputs[:, self.n_concepts :]

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Runs the selected rules on `q`."""
        # What is served is the book as it is printed: each role is one of the three.
        roles = self._roles()
        present, absent, _ = (roles == roles.amax(dim=3, keepdim=True)).float().unbind(dim=3)
        truth = _logic.hard_log_truth if self.options.hard_concepts else _logic.log_truth
        true = self._selection(context, q) + truth(present, absent, q[:, None, None])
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

    @torch.no_grad()
    def reset_selector(self, optimizer: torch.optim.Optimizer, seed: int) -> None:
        """Draws the selector anew, and makes the optimizer forget it. The rules stay.

        A selector that has settled sends no samples to the other rules, which then never learn.
        """
        random = torch.Generator().manual_seed(seed)  # The same in every DDP process.
        own = [(layer, 0) for layer in self.selector.modules() if isinstance(layer, nn.Linear)]
        for layer, first in [*own, (self.input_layer, self.n_concepts)]:
            for parameter in layer.parameters():
                drawn = 2 * torch.rand(parameter[first:].shape, generator=random) - 1
                parameter[first:].copy_(drawn / layer.in_features**0.5)
                if not first:
                    optimizer.state.pop(parameter, None)
                    continue
                # These rows share Adam's count of steps with the concepts', so only their momentum
                # goes. With no memory of its gradients' size either, a row would leap.
                for name in optimizer.state[parameter].keys() & {"exp_avg", "momentum_buffer"}:
                    optimizer.state[parameter][name][first:] = 0

    def _manifest_fields(self, schema: Schema) -> dict[str, Any]:
        book = {
            label: tuple(dict.fromkeys("".join(_SIGNS[role] for role in rule) for rule in page))
            for label, page in zip(schema.classes, self._roles().argmax(3).tolist(), strict=True)
        }
        return {"rule_book": book, "logic": self._stated}

    def _roles(self) -> Tensor:
        """[L, R, K, 3]: present, absent or irrelevant."""
        roles = self.memory.weight.reshape(*self.book, self.n_concepts, 3).softmax(dim=3)
        return (
            torch.where(self.given.sum(3, True) > 0, self.given, roles) if self._stated else roles
        )

    def _selection(self, context: Tensor, c: Tensor) -> Tensor:
        logits: Tensor = context + self.selector(2 * c - 1)
        return logits.reshape(-1, *self.book).log_softmax(dim=2)


def _given_roles(text: str | None, label: str, schema: Schema) -> Tensor:
    """The conjunctions [R, K, 3] that a person's expression comes to."""
    place, names = f"The rule for {quoted(label)}", Names("concept", schema.concepts)
    found = cases(parse(text, names, place), schema, place) if text else ()
    roles = [
        [{True: 0, False: 1, None: 2}[case.get(concept)] for concept in schema.concepts]
        for case in islice(found, _MOST_GIVEN + 1)
    ]
    if len(roles) > _MOST_GIVEN:
        raise InvalidInputError(
            f"{place} comes to more than {_MOST_GIVEN} conjunctions, which is the limit of cmr. "
            "Shorten it, or use the family logic.",
            reason="RULES_TOO_LARGE",
        )
    table = torch.tensor(roles, dtype=torch.int64).reshape(-1, len(schema.concepts))
    return functional.one_hot(table, 3).float()
