"""Finds the range of each numeric feature, beyond which a row is referred."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from conceptserve_runtime._bundle import GROUP_SEPARATOR, AllowedRange, FeatureRange
from conceptserve_runtime._common import Floats

# A value is far outside when it passes the training range by this share of that range's width.
_MARGIN = 0.1
_LARGEST = float(np.finfo(np.float32).max)


def feature_ranges(
    names: Sequence[str], rows: Floats, allowed: Mapping[str, AllowedRange]
) -> dict[str, FeatureRange]:
    """Measures the training `rows`, and adds the limits that the user set."""
    ranges = {}
    for name, column in zip(names, rows.T, strict=True):
        values = column[~np.isnan(column)]
        if GROUP_SEPARATOR in name or not len(values):
            continue
        lowest, highest = (float(f"{value:.7g}") for value in (values.min(), values.max()))
        # Few rows show only the middle of a range. A constant may come back rounded.
        share = max(_MARGIN, 2 / math.sqrt(len(values)))
        margin = max(share * (highest - lowest), 1e-5 * abs(highest))
        # A long tail of high values must not excuse a negative age or concentration.
        below = max(lowest - margin, 0 if lowest >= 0 else -_LARGEST)
        ranges[name] = FeatureRange(
            **allowed.get(name, AllowedRange()).model_dump(),
            lowest=lowest,
            highest=highest,
            refer_below=float(f"{below:.7g}"),
            refer_above=float(f"{min(highest + margin, _LARGEST * 0.99):.7g}"),
        )
    return ranges
