"""Distillation: a student learns to give its teacher's features, concepts, context and logits."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_train._backbones import WithRowBackbone, load_weights
from conceptserve_train._data import Samples, embed_cached
from conceptserve_train._families import Batch, Family
from conceptserve_train._runs import Network, Run
from ._continuing import uncalibrate

# Of each squared error, which is measured as a share of the teacher's own variance.
_MATCHING_WEIGHT = 1.0
_CORRECTED_SHARE = 0.25
_SCALE_SAMPLES = 1024


def take_over_head(student: Network, teacher: Run) -> None:
    """Starts all that follows the student's backbone as the teacher's."""
    theirs, source = teacher._network, str(teacher.path)
    load_weights(student.family, theirs.family.state_dict(), source)
    if isinstance(student.backbone, WithRowBackbone):
        load_weights(
            student.backbone.join, theirs.get_submodule("backbone.join").state_dict(), source
        )
    uncalibrate(student.family)


@torch.no_grad()
def teacher_features(teacher: Run, train: Samples, device: torch.device) -> Tensor:
    """The features [N, width] that the teacher's family reads, of inputs prepared its own way.

    They are found once, without augmentation, so that a large teacher costs a single pass.
    """
    h: Tensor = teacher._network.neck(embed_cached(teacher._network.backbone, train, device))
    return h


class DistillationLoss(nn.Module):
    """How far a student's answers are from its teacher's, whose `features` are given.

    The logits are compared with some concepts corrected, so that corrections work alike.
    """

    def __init__(self, teacher: Family, features: Tensor) -> None:
        super().__init__()
        self.teacher = copy.deepcopy(teacher).eval().requires_grad_(False)
        uncalibrate(self.teacher)
        h = features[:: max(1, len(features) // _SCALE_SAMPLES)]
        nothing = torch.zeros(len(h), teacher.n_concepts)
        _, *parts = _answers(self.teacher, h, nothing, nothing)
        variances = [part.var(dim=0, correction=0).mean().nan_to_num(1) for part in parts]
        self.variances = nn.Buffer(torch.stack(variances).clamp(min=1e-6))

    def forward(self, student: Family, batch: Batch, teacher_h: Tensor) -> Tensor:
        """Returns the loss on a training batch."""
        everything = batch._replace(known=torch.ones_like(batch.known))
        mask = student.random_corrections(everything, _CORRECTED_SHARE)
        with torch.no_grad():
            # Where a concept has no label, the teacher's word stands in for the expert's.
            values = batch.truth_or(self.teacher.eval().encode(teacher_h)[0])
            teacher_z, *wanted = _answers(self.teacher, teacher_h, mask, values)
        z, *given = _answers(student.eval(), batch.h, mask, values)  # As it will be served.
        student.train()

        loss = student.options.concept_weight * functional.binary_cross_entropy_with_logits(
            z, teacher_z.sigmoid()
        )
        for ours, theirs, variance in zip(given, wanted, self.variances, strict=True):
            if theirs.numel():  # A CBM has no context.
                loss = loss + _MATCHING_WEIGHT * functional.mse_loss(ours, theirs) / variance
        return loss


def _answers(family: Family, h: Tensor, mask: Tensor, values: Tensor) -> list[Tensor]:
    """The concepts' logits, and then the features, the context and the label's logits."""
    z, context = family.score(h)
    return [z, h, context, family.head(z.sigmoid(), context, mask, values)["logits"]]
