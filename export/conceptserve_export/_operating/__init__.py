"""Chooses a bundle's thresholds and when it refers, on validation data, and reports on them."""

from ._fitted import fitted_measures
from ._promises import OperatingReport, Promises, keep_promises
from ._ranges import feature_ranges
