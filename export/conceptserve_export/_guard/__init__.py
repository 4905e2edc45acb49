"""Fits a bundle's guard, and measures on validation data what corrections do."""

from conceptserve_export._guard._effect import CorrectionEffect, measure_corrections
from conceptserve_export._guard._evidence import EvidenceClassifier, fit_evidence
from conceptserve_export._guard._extremity import WithExtremity, with_extremity
from conceptserve_export._guard._flagged import choose_flagged_reliability, degraded
from conceptserve_export._guard._head_weight import choose_head_weight
from conceptserve_export._guard._shift_score import ShiftScore

__all__ = [
    "CorrectionEffect",
    "EvidenceClassifier",
    "ShiftScore",
    "WithExtremity",
    "choose_flagged_reliability",
    "choose_head_weight",
    "degraded",
    "fit_evidence",
    "measure_corrections",
    "with_extremity",
]
