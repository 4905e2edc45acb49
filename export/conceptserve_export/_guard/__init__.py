"""Fits a bundle's guard, and measures on validation data what corrections do."""

from ._degradations import degraded
from ._effect import CorrectionEffect, measure_corrections
from ._evidence import EvidenceClassifier, fit_evidence
from ._mistakes import MistakeMemory, MistakeReport, remember_mistakes
from ._novelty import Novelty
from ._rejection import Rejecting, Rejection
from ._shift_score import ShiftScore, WithExtremity, with_extremity
from ._strangers import strangers
from ._tuning import choose_flagged_reliability, choose_head_weight
