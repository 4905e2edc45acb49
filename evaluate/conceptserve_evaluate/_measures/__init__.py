"""The figures of an evaluation: accuracy, intervention curves, calibration and leakage."""

from ._curve import CurvePoint, Expert, corrected_labels, random_turns
from ._evaluation import Evaluation, evaluate, labels_along_curve, measure
from ._leakage import bottleneck_shift, bottlenecks, measure_leakage
from ._metrics import Interval, ReliabilityBin, concept_auc
from ._text import as_text
