"""A recording's channels: what each format's reader gives, and how they are named and scaled."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ._recording import refusal

#: The most values that are decoded, over all channels.
MAX_SAMPLES = 4_000_000
MAX_CHANNELS = 512

_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "k": 1e3}
_WORDS = {"nano": "n", "micro": "u", "milli": "m", "volts": "v", "volt": "v"}
# Each unit that others convert to, with its size in the first of its kind.
_BASES = {name: (name, 1.0) for name in ("v", "a", "s", "g", "m", "t", "pa", "ohm", "l")}
_BASES |= {"mmhg": ("pa", 133.322387), "cmh2o": ("pa", 98.0665), "bar": ("pa", 1e5)}
_KIND_OF_CHANNEL = re.compile(r"^(?:(?:ecg|ekg|eeg|lead|ableitung)[\W_]*)+(?=\w)")
_LEAD = re.compile(r"(?:ml|d)?(i{1,3})")


@dataclass(frozen=True)
class Channel:
    """One channel. Its `name`, `unit` and `rate` are empty where the file does not say."""

    name: str
    unit: str
    rate: float | None
    values: NDArray[np.floating]


def require_samples(count: int, most: int = MAX_SAMPLES) -> None:
    """Refuses a recording with too many values, which its header tells before any is decoded."""
    if count > most:
        raise refusal(
            f"has {count:,} samples over all its channels, and at most {most:,} are read. "
            "Cut out the stretch that the model should see.",
            "SIGNAL_TOO_LARGE",
        )


def require_channels(count: int) -> None:
    """Refuses a recording with no channel, or with more than any model reads."""
    if count > MAX_CHANNELS:
        raise refusal(
            f"has {count:,} channels, and at most {MAX_CHANNELS} are read.", "SIGNAL_TOO_LARGE"
        )
    if not count:
        raise refusal("has no channels.")


def channel_key(name: str) -> str:
    """Returns a key that is the same for "II", "Lead II", "ECG ii" and "MLII"."""
    text = _KIND_OF_CHANNEL.sub("", unicodedata.normalize("NFKC", name[:200]).casefold().strip())
    # A leading minus stays: -aVR is aVR upside down.
    key = "-" * bool(re.search(r"(^|\s)[-\N{MINUS SIGN}]\w", name)) + re.sub(r"[\W_]+", "", text)
    return lead[1] if (lead := _LEAD.fullmatch(key)) else key


def conversion(unit: str, wanted: str) -> float | None:
    """The factor from one unit to another. None if they are not known to measure the same."""
    (kind, size), (wanted_kind, wanted_size) = _parsed(unit), _parsed(wanted)
    return size / wanted_size if kind == wanted_kind else None


def is_unit(text: str) -> bool:
    """Whether this is a unit that can be converted."""
    return _parsed(text)[0] in _BASES


def _parsed(unit: str) -> tuple[str, float]:
    # In any case: nobody records megavolts, and some systems write MV for millivolts.
    text = unicodedata.normalize("NFKC", unit[:200]).casefold().replace("\u03bc", "u")
    text = "".join(text.split())
    for word, letter in _WORDS.items():
        text = text.replace(word, letter)
    if text in _BASES:
        return _BASES[text]
    if text[:1] in _PREFIXES and text[1:] in _BASES:
        kind, size = _BASES[text[1:]]
        return kind, size * _PREFIXES[text[0]]
    return text, 1.0
