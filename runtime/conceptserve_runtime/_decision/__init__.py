"""From an input and its corrections to an answer: the engine, the task, the guard and the state."""

from ._beliefs import Beliefs
from ._corrections import CANNOT_JUDGE, Corrections, CorrectionValue, resolve
from ._engine import Engine, Prepared, Review
from ._guard import LEAST_RELIABLE, MOST_RELIABLE, SHIFTED_ABOVE, Guard, hint
from ._modes import UNCORRECTED, Decider, Decisions, Mode
from ._rules import rule_text
from ._situation import Situation
from ._state import Encoded, pack_state, unpack_state
from ._task import Outcome
