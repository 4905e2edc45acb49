"""Fits a bundle's guard, and measures on validation data what corrections do."""

from ._effect import CorrectionEffect, measure_corrections
from ._evidence import EvidenceClassifier, fit_evidence
from ._extremity import WithExtremity, with_extremity
from ._flagged import choose_flagged_reliability, degraded
from ._head_weight import choose_head_weight
from ._shift_score import ShiftScore
