"""Trains, exports and evaluates several families side by side, and reports on them."""

from ._compare import DEFAULT_FAMILIES, compare, report_path
from ._measuring import CachedEncoder, SplitBundle, fastest_session
from ._results import verdict
