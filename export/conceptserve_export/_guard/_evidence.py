"""The evidence classifier: the label from the corrections alone. The paper's Bayes classifier."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._decision import task_of
from conceptserve_train._data import Samples
from conceptserve_train._families import Causal, Family, Logic, learning_of

_HIDDEN = 64
_STEPS = 1000
_BATCH = 256
# How often training misstates a concept: one slip of an expert must not rule a class out.
_SLIP_RATE = 0.02
# How far the data can move a logit that rules give. A class that they rule out is 69 below.
_MOST_ADDED = 5

_last_fitted: dict[str, "EvidenceClassifier"] = {}


class EvidenceClassifier(nn.Module):
    """A linear layer that starts as naive Bayes, and an MLP for the concepts that go together."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        concepts, classes = len(schema.concepts), len(schema.classes)
        self.has_measured = bool(schema.measured)
        self.is_measured = nn.Buffer(torch.from_numpy(schema._is_measured()))
        self.linear = nn.Linear(2 * concepts, classes)
        self.hidden = nn.Linear(2 * concepts, _HIDDEN)
        self.output = nn.Linear(_HIDDEN, classes, bias=False)

    def forward(self, mask: Tensor, values: Tensor) -> Tensor:
        """Returns the class logits [N, L] from the corrections [N, K]."""
        # A probability of one half says as little as no correction at all.
        lean = torch.where(mask > 0.5, 2 * values - 1, 0)
        said = torch.cat([lean, -lean], dim=1).relu()
        if self.has_measured:  # There, one half is a level like any other.
            levels = torch.cat([mask * values, mask * (1 - values)], dim=1)
            said = torch.where(self.is_measured.repeat(2), levels, said)
        logits: Tensor = self.linear(said) + self.output(functional.leaky_relu(self.hidden(said)))
        return logits


class RulesEvidence(EvidenceClassifier):
    """A person's rules, on the corrections and on the base `rates` [K] of the other concepts.

    The data add what they know of the concepts that are left open, but never a class that the
    rules exclude.
    """

    def __init__(self, schema: Schema, family: Logic, rates: Tensor) -> None:
        super().__init__(schema)
        self.circuit, self.rates = family.circuit, nn.Buffer(rates)
        for parameter in (*self.linear.parameters(), self.output.weight):
            nn.init.zeros_(parameter)

    def forward(self, mask: Tensor, values: Tensor) -> Tensor:
        return self.by_rules(mask, values) + self.added(mask, values)

    def by_rules(self, mask: Tensor, values: Tensor) -> Tensor:
        """The log of each class's probability under the rules alone."""
        said, open_ = mask * values, (1 - mask) * self.rates
        # The open members of an exclusive group share what the stated ones leave.
        left = (1 - said @ self.circuit.together).relu()
        present = said + left * open_ / (open_ @ self.circuit.together + self.circuit.alone)
        logits: Tensor = self.circuit(present, 1 - present)
        return logits

    def added(self, mask: Tensor, values: Tensor) -> Tensor:
        """What the data add to that: nothing, once every concept is stated."""
        bounded = _MOST_ADDED * (super().forward(mask, values) / _MOST_ADDED).tanh()
        return bounded * (1 - mask).amax(dim=1, keepdim=True)


def fit_evidence(
    schema: Schema, train: Samples, family: Family | None = None
) -> EvidenceClassifier:
    """Trains the classifier at every masking rate. The same truth gives the same weights."""
    if isinstance(family, Logic):
        with repeatable(), torch.enable_grad():
            return _fit_to_rules(schema, family, train.concepts, train.labels)
    if isinstance(family, Causal):  # What does not lead to the label is no evidence of it.
        leads = family.reach[:-1, -1] > 0
        train = replace(train, concepts=train.concepts.where(leads, torch.nan))
    key = schema.model_dump_json() + train.truth_digest()
    if key not in _last_fitted:
        _last_fitted.clear()
        with repeatable(), torch.enable_grad():
            _last_fitted[key] = _fit(schema, train.concepts, train.labels)
    return _last_fitted[key]


def _fit(schema: Schema, concepts: Tensor, labels: Tensor) -> EvidenceClassifier:
    known, values = (~concepts.isnan()).float(), concepts.nan_to_num(0)
    model, surprisal = _naive_bayes(schema, known, values, labels), learning_of(schema).surprisal
    membership = torch.from_numpy(schema.membership())
    exclusive = torch.tensor([group.exclusive for group in schema.groups]).float()

    def loss(rows: Tensor) -> Tensor:
        mask = known[rows] * _random_mask(membership)
        logits = model(mask, _with_slips(values[rows], membership, exclusive))
        return surprisal(logits, labels[rows])

    return _trained(model, loss, len(labels))


def _fit_to_rules(
    schema: Schema, family: Logic, concepts: Tensor, labels: Tensor
) -> EvidenceClassifier:
    known, values = (~concepts.isnan()).float(), concepts.nan_to_num(0)
    model = RulesEvidence(schema, family, (values.sum(dim=0) + 1) / (known.sum(dim=0) + 2))
    model.hidden.weight.data.mul_(known.any(dim=0).repeat(2))
    membership = torch.from_numpy(schema.membership())

    def loss(rows: Tensor) -> Tensor:
        mask, own = known[rows] * _random_mask(membership), labels[rows]
        by_rules = model.by_rules(mask, values[rows])
        losses = functional.cross_entropy(
            by_rules + model.added(mask, values[rows]), own, reduction="none"
        )
        # A row whose label the rules exclude has nothing to teach.
        return (losses * (by_rules.gather(1, own[:, None])[:, 0].exp() > 1e-20)).mean()

    return _trained(model, loss, len(labels))


def _trained(
    model: EvidenceClassifier, loss: Callable[[Tensor], Tensor], samples: int
) -> EvidenceClassifier:
    optimizer = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in range(_STEPS):
        optimizer.zero_grad()
        loss(torch.randint(samples, (_BATCH,))).backward()
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False)


@torch.no_grad()
def _naive_bayes(
    schema: Schema, known: Tensor, values: Tensor, labels: Tensor
) -> EvidenceClassifier:
    def fitted(members: Tensor) -> Tensor:  # [L, samples] to the weights, and the bias last.
        rate = (members @ (known * values) + 0.05) / (members @ known + 0.1)
        rate = _SLIP_RATE + (1 - 2 * _SLIP_RATE) * rate
        return torch.cat([rate, 1 - rate, members.sum(dim=1, keepdim=True) + 1], dim=1).log()

    model, task = EvidenceClassifier(schema), task_of(schema)
    members = torch.from_numpy(task.targets(labels.numpy())).T
    layer = fitted(members) if task.is_exclusive else fitted(members) - fitted(1 - members)
    model.linear.weight.copy_(layer[:, :-1])
    model.linear.bias.copy_(layer[:, -1])
    model.output.weight.zero_()
    # A concept that was never labelled is no evidence.
    model.hidden.weight.mul_(known.any(dim=0).repeat(2))
    return model


def _random_mask(membership: Tensor) -> Tensor:
    """Draws what an expert answers: whole groups or single concepts, from none to all."""
    rate = 1.1 * torch.rand(_BATCH, 1) - 0.05
    groups = (torch.rand(_BATCH, len(membership)) < rate).float() @ membership
    singles = (torch.rand(_BATCH, membership.shape[1]) < rate).float()
    return torch.where(torch.rand(_BATCH, 1) < 0.7, groups, singles)


def _with_slips(values: Tensor, membership: Tensor, exclusive: Tensor) -> Tensor:
    """Flips a concept now and then; in an exclusive group, names a member at random."""
    flipped = torch.where(torch.rand_like(values) < _SLIP_RATE, 1 - values, values)
    if not exclusive.any():
        return flipped
    draws = torch.rand_like(values)
    highest = (draws[:, None] * membership).amax(dim=2) @ membership
    redrawn = (torch.rand(_BATCH, len(membership)) < 2 * _SLIP_RATE).float() @ membership
    swapped = torch.where(redrawn.bool(), (draws == highest).float(), values)
    return torch.where((exclusive @ membership).bool(), swapped, flipped)


@contextmanager
def repeatable() -> Iterator[None]:
    """Fixes the seed, and uses one thread: the order of a sum depends on their number."""
    with ExitStack() as stack, torch.random.fork_rng(devices=[]):
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        torch.manual_seed(0)
        yield
