"""Trains, exports and evaluates several families side by side, and reports on them."""

from ._bench import Bench, Loaded
from ._compare import compare, report_path
from ._contenders import DEFAULT_FAMILIES
from ._verdicts import verdict
