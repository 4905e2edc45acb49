"""An intervenable black box: Laguna et al., "Beyond Concept Bottleneck Models", NeurIPS 2024.

A correction edits the features until a linear probe agrees with it. The edit is the smallest by
Mahalanobis distance that meets a target; the paper descends on a Euclidean one plus a loss.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Fitted, Objective
from .._fitting import fit_platt, fit_stage, minimise
from .._layers import correction_weights

# The inverse of the paper's lambda: the larger, the less a correction may move the features.
_RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_EDITED_ROWS = 10_000
# Of the spread of the last layer's weights, since any classifier may be wrapped.
_RATE_SHARE = 0.05


class ProbeEditOptions(FamilyOptions):
    #: The probe's L2 penalty, on standardised features.
    probe_penalty: float = Field(default=1e-3, ge=0)
    #: Whether to refit the last layer to edited features. That changes uncorrected answers too.
    fine_tune: bool = False


class ProbeEdit(Family):
    """An ordinary classifier, which never learns of the concepts, and a probe beside it."""

    Options = ProbeEditOptions
    options: ProbeEditOptions

    def __init__(self, schema: Schema, width: int, options: ProbeEditOptions) -> None:
        super().__init__(schema, width, options)
        self.black_box = nn.Linear(width, self.n_classes)
        self.probe = nn.Linear(width, self.n_concepts)
        # How an edit along each concept moves the probe's logits, and the classifier's.
        self.covariance: Tensor = nn.Buffer(torch.eye(self.n_concepts))
        self.effects: Tensor = nn.Buffer(torch.zeros(self.n_concepts, self.n_classes))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the probe's logits. They and the classifier's are the context."""
        z = self.probe(h)
        return z, torch.cat([z, self.black_box(h)], dim=1)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Returns the classifier's logits after the edit that meets the corrections."""
        z, logits = context[:, : self.n_concepts], context[:, self.n_concepts :]
        edited = logits + correction_weights(z, mask, q, self.covariance) @ self.effects
        return {"logits": edited, "side_channel": edited.clone()}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        return objective.task(self.black_box(batch.h), batch)

    @torch.no_grad()
    def finish(self, fitted: Fitted) -> None:
        """Fits the probe, and chooses on validation data how far an edit may go."""
        train, val = fitted.train(), fitted.val
        self._fit_probe(train, fitted.objective)
        z, h = (x - x.mean(dim=0) for x in (self.probe(train.h), train.h))
        # How an edit along each concept moves the features, [K, width].
        covariance, edits = z.T @ z / len(z), z.T @ h / len(z)
        self.effects = edits @ self.black_box.weight.T
        ridge = covariance.diagonal().diag() + 1e-3 * torch.eye(self.n_concepts)

        def val_loss(share: float) -> float:
            self.covariance = covariance + share * ridge
            logits = self.head(*self.encode(val.h), val.known, val.concepts)["logits"]
            return float(fitted.objective.task(logits, val))

        self.covariance = covariance + min(_RIDGES, key=val_loss) * ridge
        if self.options.fine_tune:
            self._fine_tune(fitted, edits)
            self.effects = edits @ self.black_box.weight.T

    @torch.no_grad()
    def calibrate(self, val: Batch) -> None:
        """Calibrates the probe only, so that uncorrected answers stay the black box's own."""
        self.platt_scale, self.platt_bias = fit_platt(self.probe(val.h), val.concepts, val.known)

    def _fine_tune(self, fitted: Fitted, edits: Tensor) -> None:
        """Fits the last layer to features in which a random half of the groups is corrected."""

        def edited(batch: Batch) -> Batch:
            rows = batch._drawn(_EDITED_ROWS)
            halves = (torch.rand(_EDITED_ROWS, len(self.membership)) < 0.5).float()
            mask, z = halves @ self.membership * rows.known, self.probe(rows.h)
            weights = correction_weights(z, mask, rows.concepts, self.covariance)
            return rows._replace(h=rows.h + weights @ edits)

        def loss(batch: Batch) -> Tensor:
            return fitted.objective.task(self.black_box(batch.h), batch)

        train, val = edited(fitted.train()), edited(fitted.val)
        rate = _RATE_SHARE * float(self.black_box.weight.std())
        fit_stage(self.black_box.parameters(), loss, train, val, learning_rate=rate)

    def _fit_probe(self, train: Batch, objective: Objective) -> None:
        mean, spread = train.h.mean(dim=0), train.h.var(dim=0).mean().sqrt().clamp(min=1e-6)
        h, weight, bias = (train.h - mean) / spread, self.probe.weight, self.probe.bias
        penalty = self.options.probe_penalty / self.n_concepts
        minimise(
            lambda: objective.concept(self.probe(h), train) + penalty * weight.square().sum(),
            [weight, bias],
        )
        weight.div_(spread)
        bias.sub_(weight @ mean)
