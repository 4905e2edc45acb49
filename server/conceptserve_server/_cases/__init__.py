"""The case store: inputs, answers, confirmations and the memory, in SQLite or PostgreSQL."""

from ._database import Database
from ._erasing import erase
from ._memory import SharedMemory
from ._records import confirmed_cases, confirmed_models
from ._shadows import ShadowReport, shadow_reports
from ._store import CaseStore
