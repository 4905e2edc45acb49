"""Flags an input that is like the validation inputs which the model got wrong.

After Steinmann et al., "Learning to Intervene on Concept Bottlenecks" (CB2M). The embeddings have
unit length, so the cosine orders neighbours as the paper's Euclidean distance does.
"""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.metrics import precision_recall_curve, roc_auc_score
from torch import Tensor, nn

from conceptserve_runtime._common import PreconditionError
from conceptserve_train._families import Batch, Family

_LEAST_MISTAKES, _MOST_MISTAKES, _MOST_ROWS = 20, 1000, 10_000
_FOLDS, _MOST_NEIGHBOURS = 10, 5
# The candidates for the threshold of concept accuracy, as quantiles among the mistakes.
_KEPT_SHARES = (1.0, 0.75, 0.5)
_USEFUL_AUC = 0.7


@dataclass(frozen=True)
class MistakeReport:
    """How the memory of mistakes does on validation samples that were held out of it."""

    samples: int
    mistakes: int
    #: The memory has the mistakes whose concept accuracy is at most `concept_accuracy`.
    stored: int
    concept_accuracy: float
    #: An input is flagged if this many of them have a cosine above `similarity` with it.
    neighbours: int
    similarity: float
    #: The share of the samples that is flagged, and of the mistakes.
    flagged: float
    found: float
    #: For telling wrong labels from right ones: the memory's ROC AUC, and the confidence's.
    auc: float
    confidence_auc: float

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a user has to be told: that the flag is of little use."""
        if self.auc >= _USEFUL_AUC:
            return ()
        return (
            f"`likely_mistake` hardly tells wrong labels from right ones (AUC {self.auc:.2f}), "
            "since this model's mistakes are not alike. Leave out --detect-mistakes, or use "
            "--max-error, which goes by the label's confidence.",
        )

    def __str__(self) -> str:
        return (
            f"Mistakes: {self.mistakes} of {self.samples} validation labels are wrong. On held-out "
            f"folds, the memory flags {self.flagged:.1%} of the inputs and {self.found:.1%} of the "
            f"mistakes.\nIts AUC is {self.auc:.3f}, and that of the label's confidence is "
            f"{self.confidence_auc:.3f}.\nThe bundle now holds the embeddings of {self.stored} "
            "validation records. Share it only with those who may see them."
        )


class MistakeMemory(nn.Module):
    """An `embedding` to its `mistake_score` [N, 1], which is above 0 for a likely mistake."""

    def __init__(self, embeddings: Tensor, report: MistakeReport) -> None:
        super().__init__()
        self.embeddings, self.report = nn.Buffer(embeddings.T.contiguous()), report

    def forward(self, embedding: Tensor) -> Tensor:
        nearest = (embedding @ self.embeddings).topk(self.report.neighbours, dim=1).values
        return nearest.amin(dim=1, keepdim=True) - self.report.similarity


@torch.no_grad()
def remember_mistakes(family: Family, val: Batch, embeddings: Tensor) -> MistakeMemory:
    """Fills the memory from `val`. Its settings are those with the best AUC, and then F1."""
    logits = torch.cat([family.uncorrected_logits(h) for h in val.h.split(256)])
    confidence, labels = logits.double().log_softmax(dim=1).max(dim=1)
    rows = torch.from_numpy(np.random.default_rng(0).permutation(len(labels)))[:_MOST_ROWS]
    rows = rows[(labels != val.labels)[rows].cumsum(dim=0) <= _MOST_MISTAKES]
    is_wrong = (labels != val.labels)[rows]
    _require_both_kinds(int(is_wrong.sum()), len(rows))

    mistakes, folds = rows[is_wrong], torch.zeros_like(rows)
    for members in (is_wrong, ~is_wrong):  # Every fold gets its share of each.
        folds[members] = torch.arange(int(members.sum())) % _FOLDS
    cosines = embeddings[rows] @ embeddings[mistakes].T
    cosines[folds[:, None] == folds[is_wrong]] = -1
    accuracy = _concept_accuracy(family, Batch(*(part[mistakes] for part in val)))

    scores: dict[tuple[float, int], np.ndarray] = {}
    for limit in accuracy.quantile(torch.tensor(_KEPT_SHARES), interpolation="higher").tolist():
        nearest = cosines[:, accuracy <= limit].topk(_MOST_NEIGHBOURS, dim=1).values
        scores |= {(limit, k): each.numpy() for k, each in enumerate(nearest.T, start=1)}
    truth = is_wrong.numpy()
    limit, neighbours = best = max(scores, key=lambda each: roc_auc_score(truth, scores[each]))
    similarity = _best_cut(truth, scores[best])
    stored, is_flagged = mistakes[accuracy <= limit], scores[best] > similarity
    report = MistakeReport(
        *(len(rows), len(mistakes), len(stored), limit, neighbours, similarity),
        *(float(is_flagged.mean()), float(is_flagged[truth].mean())),
        *(float(roc_auc_score(truth, each)) for each in (scores[best], -confidence[rows].numpy())),
    )
    return MistakeMemory(embeddings[stored], report)


def _concept_accuracy(family: Family, batch: Batch) -> Tensor:
    """Each row's share of right concepts. With no concept labels it is 0, so the row is kept."""
    is_right = (family.encode(batch.h)[0] > 0.5) == (batch.concepts > 0.5)
    return (is_right * batch.known).sum(dim=1) / batch.known.sum(dim=1).clamp(min=1)


def _best_cut(truth: np.ndarray, scores: np.ndarray) -> float:
    """Halfway between the last score that the best F1 flags, and the next."""
    precision, recall, cuts = precision_recall_curve(truth, scores)
    best = int((precision * recall / (precision + recall).clip(min=1e-9))[:-1].argmax())
    return float(cuts[best] + (cuts[best - 1] if best else cuts[0] - 0.01)) / 2


def _require_both_kinds(mistakes: int, samples: int) -> None:
    if min(mistakes, samples - mistakes) < _LEAST_MISTAKES:
        raise PreconditionError(
            f"Detecting mistakes needs {_LEAST_MISTAKES} wrong validation labels to learn from, "
            f"and as many right ones. The model gets {mistakes} of {samples} wrong. Give more "
            "validation data with --data, or leave out --detect-mistakes.",
            reason="TOO_FEW_MISTAKES",
        )
