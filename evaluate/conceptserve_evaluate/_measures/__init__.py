"""The figures of an evaluation: decisions, intervention curves, calibration and leakage."""

from ._curve import CurvePoint, Expert, PolicySimulator, corrected_labels, random_turns
from ._decisions import (
    FEW_CASES,
    SMALL,
    DecisionFigures,
    GroupFigures,
    decision_figures,
    group_figures,
    subgroup_figures,
)
from ._evaluation import Evaluation, labels_along_curve, measure
from ._leakage import bottleneck_shift, bottlenecks, measure_leakage
from ._metrics import (
    WEAK_AUC,
    Interval,
    ReliabilityBin,
    concept_auc,
    concept_aucs,
    wilson,
    yes_or_no,
)
