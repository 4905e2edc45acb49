"""Which values of a deep picture become black and white: found at training, and then fixed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from conceptserve_runtime._bundle import Preprocessing, SampleRange
from ._refusals import undecodable

Samples = np.ndarray[Any, Any]
Ends = tuple[float, float]

FLOAT, RESCALED = "float", "rescaled"
# Hot and dead pixels: this share of the samples at each end, and a few even in a small picture.
_STRAY_SHARE, _FEW_STRAYS = 1e-4, 6
# Above this share of the highest value, as a thermal camera's are, zero is no useful black.
_FAR_FROM_ZERO = 0.75
# Resampling leaves floats a little outside their range.
_OVERSHOOT = 0.25


@dataclass(frozen=True, slots=True)
class Depth:
    """What a picture's type or header says of its samples."""

    #: As in `SampleRange`. None for 8 bits or fewer, which need no range from training.
    kind: str | None
    #: The lowest and highest that a sample can be. Floats state none.
    stated: Ends | None

    @classmethod
    def of(cls, samples: Samples, bits: int | None = None) -> Self:
        """Reads the depth from the type. `bits` is how many are used, if fewer than it holds."""
        if samples.dtype.kind == "f":
            return cls(FLOAT, None)
        bits = bits or 8 * samples.itemsize
        low = -(2 ** (bits - 1)) if samples.dtype.kind == "i" else 0
        return cls(f"{bits}-bit" if bits > 8 else None, (low, low + 2**bits - 1))


class Scale:
    """A model's ranges, as its decoders ask for them."""

    def __init__(self, preprocessing: Preprocessing | None) -> None:
        self._trained = preprocessing.sample_ranges if preprocessing else None

    def fixed_ends(self, values: Samples, depth: Depth) -> Ends | None:
        """Returns the values of black and white; None leaves the picture's own range."""
        if self._trained is None:
            return None
        if depth.kind is None:
            return depth.stated
        if same := [found for found in self._trained if found.kind == depth.kind]:
            return _covering(same)
        # Of a kind that training did not see, the same number is taken for the same brightness.
        counts = [r for r in self._trained if r.kind != FLOAT or r.high - r.low > 255]
        trained = _covering(counts) if counts else None
        if depth.stated:
            return trained or depth.stated
        if _lies_within(values, 1):
            return 0, 1
        return trained or ((0, 255) if _lies_within(values, 255) else None)


class RangeMeter(Scale):
    """Stands in for a scale, to note the range of the picture that asks."""

    def __init__(self) -> None:
        super().__init__(None)
        self.found: SampleRange | None = None

    def fixed_ends(self, values: Samples, depth: Depth) -> None:
        """Notes the picture's range, and fixes none."""
        if depth.kind:
            low, high = _without_strays(values)
            self.found = SampleRange(kind=depth.kind, low=low, high=high)


def fit_ranges(pictures: Iterable[SampleRange]) -> tuple[SampleRange, ...]:
    """Returns, for each kind of samples, one range that holds every picture's."""
    by_kind: dict[str, list[SampleRange]] = {}
    for picture in pictures:
        by_kind.setdefault(picture.kind, []).append(picture)
    fitted = (_rounded_out(kind, *_covering(by_kind[kind])) for kind in sorted(by_kind))
    return tuple(found for found in fitted if found.low < found.high)


def extremes(samples: Samples) -> Ends:
    """Returns the lowest and the highest sample, which must be finite."""
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite(high - low):
        raise undecodable("it has pixels that are not finite numbers")
    return low, high


def _without_strays(values: Samples) -> Ends:
    extremes(values)
    strays = max(math.ceil(values.size * _STRAY_SHARE), _FEW_STRAYS)
    strays = min(strays, values.size // 32)
    ranks = [strays, values.size - 1 - strays]
    low, high = np.partition(values, ranks, axis=None)[ranks]
    return float(low), float(high)


def _lies_within(values: Samples, full_scale: float) -> bool:
    low, high = _without_strays(values)
    return low >= -_OVERSHOOT * full_scale and high <= (1 + _OVERSHOOT) * full_scale


def _covering(ranges: Sequence[SampleRange]) -> Ends:
    return min(found.low for found in ranges), max(found.high for found in ranges)


def _rounded_out(kind: str, low: float, high: float) -> SampleRange:
    """To the scale that the device most likely has, such as 0 to 4095, or 0 to 1."""
    if 0 <= low <= _FAR_FROM_ZERO * high or 0 < low == high:
        low = 0
        if kind not in (FLOAT, RESCALED):
            high = 2 ** int(high).bit_length() - 1
        elif 0.5 < high < 1:
            high = 1
    return SampleRange(kind=kind, low=low, high=high)
