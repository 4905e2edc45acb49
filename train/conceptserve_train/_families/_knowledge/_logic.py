"""DeepProbLog's inference: Manhaeve et al., "DeepProbLog", NeurIPS 2018.

The rules are propositional, and are compiled once, before training.
"""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError
from .._base import Batch, Family, FamilyOptions, Objective
from .._fitting import minimise
from ._circuit import TINY, Circuit
from ._compiling import CompiledRules
from ._variables import variables_of

# How far 1 - p can be from the truth in float32.
_ROUNDING = 1e-6
_NEVER = -1e9
# The share of the run over which the variety term fades out. Kept, it would bias rare concepts.
_VARIETY_LASTS = 0.6
# As a share of a batch's rows.
_FEW_LABELS = 0.1


class LogicOptions(FamilyOptions):
    #: Each class's expression. `TrainConfig.logic` fills it from a file.
    rules: dict[str, str] = Field(default_factory=dict)
    #: The input is so many things of one kind, such as digits, and one network reads each.
    parts: int = Field(default=1, ge=1)
    #: How far early training favours unlabelled concepts that vary independently of each other.
    variety_weight: float = Field(default=1.5, ge=0)


class Logic(Family):
    """A network reads the concepts, and a person's rules give the label. Nothing else does."""

    Options = LogicOptions
    options: LogicOptions

    def __init__(self, schema: Schema, width: int, options: LogicOptions) -> None:
        super().__init__(schema, width, options)
        self.concept_layer = (
            _PartReader(schema, width, options.parts)
            if options.parts > 1
            else nn.Linear(width, self.n_concepts)
        )
        #: The share of the epochs that are done.
        self.progress = 0.0
        self.circuit = Circuit(CompiledRules(options.rules, schema), schema)

        # Each variable's states side by side, padded with a state that never holds.
        rows = [torch.tensor(each.states) for each in variables_of(schema)]
        states = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        is_present = (states >= 0) & (states < self.n_concepts)
        places = states.flatten() == torch.arange(2 * self.n_concepts)[:, None]
        present, absent = places.float().chunk(2)
        rivals = self.circuit.together.clone().fill_diagonal_(0)
        self.shape = tuple(states.shape)
        self.to_states = nn.Buffer(present * is_present.flatten(), persistent=False)
        self.padding = nn.Buffer(_NEVER * (states < 0).flatten(), persistent=False)
        self.to_absent = nn.Buffer((absent + rivals @ present).T.contiguous(), persistent=False)
        self.first_columns = nn.Buffer(states[:, 0].clone(), persistent=False)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concept logits. The context is each concept's probability of absence."""
        present, absent = self._beliefs(self.concept_layer(h))
        return _logit(present, absent), absent

    def encode(self, h: Tensor) -> tuple[Tensor, Tensor]:
        return self._beliefs(self.platt_scale * self.concept_layer(h))

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Adds up the probability of every case that the rules give to each class."""
        # The context has the digits that 1 - q loses near 0, and that a log would magnify.
        slack = _ROUNDING * (1 - mask)
        return {"logits": self.circuit(q, context.clamp(1 - q - slack, 1 - q + slack))}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the label's loss through the rules, and that of any concept labels."""
        present, absent = self._beliefs(z := self.concept_layer(batch.h))
        concept_loss = objective.concept(_logit(present, absent), batch)
        task_loss = objective.task(self.circuit(present, absent), batch)
        if self.training and self.progress < _VARIETY_LASTS:
            weight = self.options.variety_weight * (1 - self.progress / _VARIETY_LASTS)
            task_loss = task_loss - weight * self._variety(z, batch.known)
        return task_loss + self.options.concept_weight * concept_loss

    def calibrate(self, val: Batch) -> None:
        """Fits one temperature to the concepts. One on the label would undo its exactness."""
        z, log_scale = self.concept_layer(val.h).detach(), torch.zeros((), requires_grad=True)
        doubt = 1 / (len(z) + 2)  # Or a perfect validation score would drive the scale up for ever.

        def loss() -> Tensor:
            present, absent = self._beliefs(log_scale.clamp(-3, 3).exp() * z)
            of_label = self.circuit(present, absent).exp() * (1 - doubt) + doubt / self.n_classes
            truth = val.concepts * (1 - doubt) + doubt / 2
            of_concepts = functional.binary_cross_entropy_with_logits(
                _logit(present, absent), truth, val.known, reduction="sum"
            )
            return functional.nll_loss(of_label.log(), val.labels) + of_concepts / len(z)

        minimise(loss, [log_scale])
        self.platt_scale.fill_(log_scale.detach().clamp(-3, 3).exp())

    def _manifest_fields(self, schema: Schema) -> dict[str, Any]:
        # The head is Bayes' rule already, and a blend with an estimate of it could outvote it.
        return {"logic": self.options.rules, "guard_head_weight": 1.0}

    def _beliefs(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Each concept's probability of being present, and of being absent."""
        states = self._states(z)
        return states @ self.to_states.T, states @ self.to_absent

    def _states(self, z: Tensor) -> Tensor:
        """A softmax in each variable."""
        return (z @ self.to_states + self.padding).reshape(-1, *self.shape).softmax(2).flatten(1)

    def _variety(self, z: Tensor, known: Tensor) -> Tensor:
        """The batch's joint entropy of each two variables that have few labels.

        A shortcut, such as calling the smaller digit the first, leaves some combinations unused.
        """
        states = self._states(z)
        joint = (states.T @ states / len(z)).reshape(*self.shape, *self.shape)
        is_free = (known.mean(dim=0)[self.first_columns] < _FEW_LABELS).float()
        pairs = torch.outer(is_free, is_free).triu(diagonal=1) / (is_free.sum() - 1).clamp(min=1)
        return -((joint * (joint + 1e-9).log()).sum(dim=(1, 3)) * pairs).sum()


class _PartReader(nn.Module):
    """Reads each equal part of the features with the same layer, for its share of the groups."""

    def __init__(self, schema: Schema, width: int, parts: int) -> None:
        super().__init__()
        each, spare = divmod(len(schema.groups), parts)
        places = {
            concept: (at // max(each, 1), (at % max(each, 1), concept.removeprefix(group.name)))
            for at, group in enumerate(schema.groups)
            for concept in group.concepts
        }
        units = sorted({unit for _, unit in places.values()})
        if spare or width % parts or len(units) * parts != len(places):
            raise InvalidInputError(
                f"With parts={parts}, the concepts must come as {parts} runs of groups with the "
                "same members, such as first::0, first::1 and second::0, second::1, and the "
                f"backbone's {width} features must divide evenly among them.",
                reason="INVALID_SETTING",
            )
        order = [
            part * len(units) + units.index(u)
            for part, u in map(places.__getitem__, schema.concepts)
        ]
        self.layer = nn.Linear(width // parts, len(units))
        self.order = nn.Buffer(torch.tensor(order), persistent=False)

    def forward(self, h: Tensor) -> Tensor:
        z: Tensor = self.layer(h.unflatten(1, (-1, self.layer.in_features)))
        return z.flatten(1).index_select(1, self.order)


def _logit(present: Tensor, absent: Tensor) -> Tensor:
    return (present + TINY).log() - (absent + TINY).log()
