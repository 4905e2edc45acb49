"""The signal input: from a recording to a model's channels, in its units and at its rate."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from importlib import import_module
from typing import Any

import numpy as np

from conceptserve_runtime._bundle import SignalFormat
from conceptserve_runtime._common import Inputs, quoted
from .._kind import InputKind, Prepared, Preview
from ._channels import Channel, channel_key, conversion
from ._formats import read_channels
from ._recording import MAX_SIGNAL_BYTES, Recording, refusal
from ._traces import draw_traces

# A recording may be this much longer or shorter than the model's, and is then cut or continued.
_SLACK = 0.01
_LEAST_SAMPLES = 16
_LARGEST = 1e30


class SignalInput(InputKind):
    """A recording. Its array is [channels, samples]."""

    name, noun, dtype = "signal", "a signal", np.float32
    default_backbone = "rocket"

    def __init__(self, signal: SignalFormat) -> None:
        self._format, self.shape = signal, [len(signal.channels), signal.samples]

    @property
    def fields(self) -> dict[str, Any]:
        return {"signal": self._format}

    def prepare(
        self, given: Recording, frame: int | None, max_pixels: int, max_bytes: int | None
    ) -> Prepared:
        if not isinstance(given, Recording):
            raise refusal(f"must be files, and not {type(given).__name__}.", "WRONG_INPUT_KIND")
        array = self.array(read_channels(given))
        # Of the samples: a header's comments are the patient's, and no part of the input.
        return Prepared(array, hashlib.sha256(array.data).hexdigest())

    def array(self, channels: Sequence[Channel]) -> Inputs:
        """Picks the model's channels, and brings each to its unit, rate and length."""
        wanted = zip(self._format.channels, self._format.units, self._pick(channels), strict=True)
        return np.array([self._fitted(*each) for each in wanted], np.float32)

    def synthetic(self, count: int) -> Inputs:
        random, (channels, samples) = np.random.default_rng(0), self.shape
        turns = random.uniform(2, max(samples / 40, 4), (count, channels, 1))
        waves = np.sin(2 * np.pi * turns * np.linspace(0, 1, samples)) ** 5
        stepped: Inputs = (waves * 64).round() / 128  # Few levels compress far better.
        return stepped.astype(np.float32)

    def check(self, synthetic: Inputs) -> None:
        # Loaded with the model, so that the first request does not wait seconds for them.
        for library in ("scipy.signal", "wfdb", "edfio"):
            with suppress(ImportError):
                import_module(library)

    def describe(self) -> dict[str, Any]:
        rate = self._format.rate
        return {
            "channels": list(self._format.channels),
            "units": list(self._format.units),
            "rate": rate or 0.0,
            "seconds": self._format.samples / rate if rate else 0.0,
            "max_bytes": MAX_SIGNAL_BYTES,
        }

    def summary(self) -> str:
        (count, samples), rate = self.shape, self._format.rate
        length = f"{samples / rate:g} s at {rate:g} Hz" if rate else f"{samples} samples"
        return f"a signal of {count} channel{'s' * (count != 1)}, {length}"

    def is_quick(self, given: Recording) -> bool:
        return False

    def preview(self, prepared: Prepared) -> Preview:
        return Preview(draw_traces(prepared.array, self._format.channels, self._format.rate))

    def _pick(self, channels: Sequence[Channel]) -> Sequence[Channel]:
        wanted = self._format.channels
        if not any(each.name for each in channels) or wanted == _numbered(len(wanted)):
            if len(channels) != len(wanted):
                raise refusal(
                    f"has {len(channels)} channel(s), and the model takes {len(wanted)}: "
                    f"{quoted(list(wanted), 300)}. Without names they go by their order.",
                    "MISSING_CHANNEL",
                )
            return channels
        keys = [channel_key(each.name) for each in channels]
        matches = {
            name: [each for each in channels if each.name == name]
            or [each for each, key in zip(channels, keys, strict=True) if key == channel_key(name)]
            for name in wanted
        }
        if absent := [name for name, found in matches.items() if not found]:
            raise refusal(
                f"lacks the channel(s) {quoted(absent, 300)}. "
                f"It has {quoted([each.name for each in channels], 300)}.",
                "MISSING_CHANNEL",
            )
        if twice := [name for name, found in matches.items() if len(found) > 1]:
            raise refusal(f"has the channel {quoted(twice[0])} twice.", "DUPLICATE_CHANNEL")
        return [found[0] for found in matches.values()]

    def _fitted(self, name: str, unit: str, channel: Channel) -> np.ndarray:
        factor = conversion(channel.unit, unit) if channel.unit and unit else 1.0
        if factor is None:
            raise refusal(
                f"gives the channel {quoted(name)} in {quoted(channel.unit)}, which cannot be "
                f"converted to the model's {quoted(unit)}.",
                "UNKNOWN_UNIT",
            )
        samples, rate, values = self._format.samples, self._format.rate, channel.values
        ratio = rate / channel.rate if rate and channel.rate else 1.0
        if abs(len(values) * ratio - samples) > _SLACK * samples:
            raise refusal(self._wrong_length(channel), "WRONG_LENGTH")
        if not (is_number := np.abs(values) < _LARGEST).all():
            at = int(is_number.argmin())
            when = f" ({at / channel.rate:g} s)" if channel.rate else ""
            raise refusal(
                f"has a gap: the channel {quoted(name)} has no number in {(~is_number).sum():,} "
                f"sample(s), the first being sample {at + 1:,}{when}.",
                "SIGNAL_GAP",
            )
        values = _resampled(values * factor, ratio)[:samples]
        return np.pad(values, (0, samples - len(values)), "edge")

    def _wrong_length(self, channel: Channel) -> str:
        samples, rate, count = self._format.samples, self._format.rate, len(channel.values)
        if rate and channel.rate:
            in_ms = math.isclose(count / channel.rate, 1000 * samples / rate, rel_tol=_SLACK)
            return (
                f"lasts {count / channel.rate:g} s ({count:,} samples at {channel.rate:g} Hz), "
                f"and the model takes {samples / rate:g} s."
            ) + in_ms * " If its time is in milliseconds, name that column `time (ms)`."
        advice = f" at {rate:g} Hz. If its rate is another, say which" if rate else ""
        return f"has {count:,} samples, and the model takes {samples:,}{advice}."


def fit_format(recordings: Iterable[Sequence[Channel]]) -> SignalFormat:
    """Finds what most of the training recordings have: their channels, units, rate and length."""
    by_key: dict[str, list[Channel]] = {}
    count = 0
    for channels in recordings:
        count += 1
        names = [each.name for each in channels]
        names = names if any(names) else list(_numbered(len(channels)))
        for name, channel in zip(names, channels, strict=True):
            # Only the length is needed, so the values take no memory.
            values = np.broadcast_to(np.float32(0), len(channel.values))
            kept = Channel(name, channel.unit, channel.rate, values)
            by_key.setdefault(channel_key(name), []).append(kept)
    usual = [found for key, found in by_key.items() if key and 2 * len(found) > count]
    if not usual:
        raise refusal("files share no channel: none is in most of them.", "MISSING_CHANNEL")
    rate = max(_commonest(each.rate for each in found) or 0 for found in usual) or None
    samples = _commonest(
        round(len(each.values) * (rate / each.rate if rate and each.rate else 1))
        for found in usual
        for each in found
    )
    if (samples or 0) < _LEAST_SAMPLES:
        raise refusal(f"files have fewer than {_LEAST_SAMPLES} samples.", "WRONG_LENGTH")
    return SignalFormat(
        channels=tuple(_commonest(each.name for each in found) for found in usual),
        units=tuple(_commonest(each.unit for each in found) or "" for found in usual),
        rate=rate,
        samples=samples,
    )


def _commonest(values: Iterable[Any]) -> Any:
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(str(number + 1) for number in range(count))


def _resampled(values: np.ndarray, ratio: float) -> np.ndarray:
    if math.isclose(ratio, 1, rel_tol=1e-4):
        return values
    from scipy.signal import resample_poly

    # The filter is as long as the larger of the two numbers, so both are kept small.
    small = Fraction(min(ratio, 1 / ratio)).limit_denominator(max(2000, round(ratio + 1 / ratio)))
    up, down = (small if ratio < 1 else 1 / small).as_integer_ratio()
    # Without its offset, which the filter's ripple would turn into a tone.
    offset = values.mean()
    resampled: np.ndarray = resample_poly(values - offset, up, down, padtype="edge") + offset
    return resampled
