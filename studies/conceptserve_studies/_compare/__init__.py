"""Trains, exports and evaluates several families side by side, and reports on them."""

from ._compare import compare, report_path
from ._measuring import CachedEncoder, SplitBundle
from ._models import DEFAULT_FAMILIES
from ._results import verdict
