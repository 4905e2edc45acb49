"""The evidence classifier: the label from the corrections alone. The paper's Bayes classifier."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._decision import task_of
from conceptserve_train._data import Samples
from conceptserve_train._families import learning_of

_HIDDEN = 64
_STEPS = 1000
_BATCH = 256
# How often training misstates a concept: one slip of an expert must not rule a class out.
_SLIP_RATE = 0.02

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


def fit_evidence(schema: Schema, train: Samples) -> EvidenceClassifier:
    """Trains the classifier at every masking rate. The same truth gives the same weights."""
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

    optimizer = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in range(_STEPS):
        rows = torch.randint(len(labels), (_BATCH,))
        mask = known[rows] * _random_mask(membership)
        logits = model(mask, _with_slips(values[rows], membership, exclusive))
        optimizer.zero_grad()
        surprisal(logits, labels[rows]).backward()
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
