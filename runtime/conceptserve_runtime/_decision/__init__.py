"""From an input and its corrections to an answer: the engine, the task, the guard and the state."""

from ._batch import UNCORRECTED, Answers, CorrectedBatch
from ._corrections import CANNOT_JUDGE, Corrections, CorrectionValue, resolve
from ._engine import SHIFT_SCORES, Engine, Review
from ._guard import LEAST_RELIABLE, MOST_RELIABLE, SHIFTED_ABOVE, Guard, Mode, hint
from ._heat_maps import HeatMaps
from ._readout import rule_text
from ._state import Encoded, pack_state, unpack_state
from ._tasks import (
    INTERVAL_COVERAGE,
    NO_LABEL,
    REFER_REASONS,
    TASKS,
    ClassTask,
    GradeTask,
    Labels,
    Lead,
    MultiLabelTask,
    NumberTask,
    Outcome,
    Task,
    listed_labels,
    normalised,
    task_of,
)
