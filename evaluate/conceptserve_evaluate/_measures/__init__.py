"""The figures of an evaluation: accuracy, intervention curves, calibration and leakage."""

from ._bootstrap import Interval
from ._classes import ReliabilityBin
from ._curve import CurvePoint, corrected_labels, random_turns
from ._experts import Expert
from ._figures import Evaluation, labels_along_curve, measure
from ._leakage import bottleneck_shift, bottlenecks, measure_leakage
from ._metrics import concept_auc
from ._policies import Interviewer
