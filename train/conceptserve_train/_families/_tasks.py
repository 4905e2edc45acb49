"""How each task is learned: its loss, and the layer that gives its logits."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError

# Biases and sharpness have further to go than weights, in as many of the optimiser's steps.
_GAIN = 5


class TaskLearning(nn.Module):
    """The learning of one class out of several. It has no weights of its own."""

    #: Whether the logits come from an `OrderedLayer`.
    is_ordered: ClassVar[bool] = False
    #: Whether calibration learns how much surer the head is for each corrected concept.
    sharpens: ClassVar[bool] = False

    def __init__(self, schema: Schema | None = None) -> None:
        super().__init__()

    def label_layer(self, width: int, classes: int) -> "nn.Linear | OrderedLayer":
        """Makes the linear layer from a bottleneck to the logits."""
        return (OrderedLayer if self.is_ordered else nn.Linear)(width, classes)

    def balancing_weights(self, labels: Tensor, classes: int) -> Tensor:
        """Returns the weights [L] that make each class count alike."""
        return len(labels) / (classes * labels.bincount(minlength=classes).clamp(min=1))

    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns what training minimises."""
        return self.surprisal(logits, labels, weights)

    def surprisal(
        self, logits: Tensor, labels: Tensor, weights: Tensor | None = None, doubt: float = 0.0
    ) -> Tensor:
        """Returns the labels' mean negative log likelihood, each smoothed by `doubt`."""
        return functional.cross_entropy(logits, labels, weights, label_smoothing=doubt)


class _GradeLearning(TaskLearning):
    is_ordered = True

    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """The cross-entropy of "at most this grade", summed: a further miss costs more."""
        logs = logits.log_softmax(dim=1)
        at_most = logs.logcumsumexp(dim=1)[:, :-1]
        above = logs.flip(1).logcumsumexp(dim=1).flip(1)[:, 1:]
        is_above = labels[:, None] > torch.arange(above.shape[1], device=labels.device)
        losses = -torch.where(is_above, above, at_most).sum(dim=1)
        counted = torch.ones_like(losses) if weights is None else weights[labels]
        return (losses * counted).sum() / counted.sum()


class _MultiLabelLearning(TaskLearning):
    def balancing_weights(self, labels: Tensor, classes: int) -> Tensor:
        return (1 - labels).sum(dim=0).clamp(min=1) / labels.sum(dim=0).clamp(min=1)

    def surprisal(
        self, logits: Tensor, labels: Tensor, weights: Tensor | None = None, doubt: float = 0.0
    ) -> Tensor:
        targets = (labels + doubt / logits.shape[1] * (0.5 - labels)).to(logits.dtype)
        each = functional.binary_cross_entropy_with_logits(logits, targets, pos_weight=weights)
        return each * logits.shape[1]


class _NumberLearning(TaskLearning):
    is_ordered = sharpens = True

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        points = torch.tensor([float(name) for name in schema.classes])
        self.points: Tensor = nn.Buffer(points, persistent=False)

    def balancing_weights(self, labels: Tensor, classes: int) -> Tensor:
        raise InvalidInputError(
            "--class-weights weighs classes, and --task number has none.", reason="INVALID_SETTING"
        )

    def surprisal(
        self, logits: Tensor, labels: Tensor, weights: Tensor | None = None, doubt: float = 0.0
    ) -> Tensor:
        """Each label counts for the points on its two sides. It is never certain, so no doubt."""
        upper = torch.bucketize(labels.contiguous(), self.points).clamp(1, len(self.points) - 1)
        low, high = self.points[upper - 1], self.points[upper]
        share = ((labels - low) / (high - low)).clamp(0, 1)
        logs = logits.log_softmax(dim=1).gather(1, torch.stack([upper - 1, upper], dim=1))
        return -((1 - share) * logs[:, 0] + share * logs[:, 1]).mean()


class OrderedLayer(nn.Module):
    """A linear layer for classes in a row, whose logits form a parabola along them.

    The input sets only the parabola's place and width, so neighbours share what is learned:

        logits = sharpness * (place * x + (width - 1) * x ** 2 / 2) + bias
    """

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        x = torch.linspace(-1, 1, classes) * min(2.7, (classes - 1) / 2)
        self.shapes = nn.Buffer(torch.stack([x, x**2 / 8], dim=1), persistent=False)
        self.parabola = nn.Buffer(-(x**2) / 2, persistent=False)
        self.reader = nn.Linear(inputs, 2)
        self.log_sharpness = nn.Parameter(torch.zeros(()))
        self.offsets = nn.Parameter(torch.zeros(classes))

    @property
    def weight(self) -> Tensor:
        """The weights [L, inputs] of the same function, as `nn.Linear` has them."""
        return self._sharpness() * self.shapes @ self.reader.weight

    def forward(self, bottleneck: Tensor) -> Tensor:
        curve: Tensor = self.reader(bottleneck) @ self.shapes.T + self.parabola
        return self._sharpness() * curve + _GAIN * self.offsets

    def _sharpness(self) -> Tensor:
        return (_GAIN * self.log_sharpness).clamp(max=4.5).exp()


_LEARNINGS: dict[str, type[TaskLearning]] = {
    "class": TaskLearning,
    "grade": _GradeLearning,
    "multi-label": _MultiLabelLearning,
    "number": _NumberLearning,
}


def learning_of(schema: Schema) -> TaskLearning:
    """Returns how the schema's task is learned."""
    return _LEARNINGS[schema.task](schema)
