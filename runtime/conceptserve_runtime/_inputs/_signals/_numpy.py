"""Reads `.npy` and `.npz` files, and never the pickled objects that they can hold."""

import io
import math
import zipfile
from pathlib import PurePosixPath
from typing import IO

import numpy as np

from conceptserve_runtime._common import quoted
from ._channels import MAX_CHANNELS, MAX_SAMPLES, Channel, require_channels, require_samples
from ._recording import refusal

# What an archive may call each thing.
_NAMES = {
    "signal": ("signal", "signals", "data", "x", "arr_0"),
    "rate": ("rate", "fs", "sampling_rate", "sfreq"),
    "channels": ("channels", "leads", "sig_name", "ch_names"),
    "units": ("units", "unit"),
}
_MOST_ARRAYS = 64


def read_npy(content: bytes) -> list[Channel]:
    """Reads an array whose longer axis is time."""
    return [Channel("", "", None, values) for values in _by_channel(_array(io.BytesIO(content)))]


def read_npz(content: bytes) -> list[Channel]:
    """Reads the array `signal`, or else the only one, with any `rate`, `channels` and `units`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist()[:_MOST_ARRAYS] if name.endswith(".npy")]
        members = {PurePosixPath(name).stem.lower(): name for name in names}
        found = {k: members[n] for k, ns in _NAMES.items() for n in reversed(ns) if n in members}
        rest = [name for name in names if name not in found.values()]
        if "signal" not in found and len(rest) != 1:
            raise refusal(
                f"is an archive with no array named `signal`. It has {quoted(list(members))}."
            )
        found.setdefault("signal", rest[0] if rest else "")
        arrays = {kind: _array(archive.open(name)) for kind, name in found.items()}
    rows = _by_channel(arrays["signal"])
    rate = float(arrays["rate"].item()) if "rate" in arrays else None
    named, units = (_texts(arrays, kind, len(rows)) for kind in ("channels", "units"))
    return [Channel(n, u, rate, values) for n, u, values in zip(named, units, rows, strict=True)]


def _array(file: IO[bytes]) -> np.ndarray:
    layout = np.lib.format
    is_first = layout.read_magic(file) == (1, 0)
    shape, _, dtype = (layout.read_array_header_1_0 if is_first else layout.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        raise refusal("holds Python objects, which are never loaded. Save an array of numbers.")
    require_samples(max(math.prod(shape), math.prod(shape) * dtype.itemsize // 8))
    file.seek(0)
    try:
        return layout.read_array(file, allow_pickle=False)
    except ValueError:
        raise refusal("is cut off inside its array.", "SIGNAL_TRUNCATED") from None


def _by_channel(array: np.ndarray) -> np.ndarray:
    rows = np.atleast_2d(array.squeeze())
    if rows.ndim != 2 or array.dtype.kind not in "fiu" or array.size > MAX_SAMPLES:
        raise refusal(
            "must be an array of real numbers, [samples, channels] or [channels, samples], and "
            f"not {array.dtype} {list(array.shape)}."
        )
    require_channels(min(rows.shape))
    return (rows.T if rows.shape[0] > rows.shape[1] else rows).astype(np.float64)


def _texts(arrays: dict[str, np.ndarray], kind: str, count: int) -> list[str]:
    texts = arrays.get(kind, np.array("")).ravel()[: MAX_CHANNELS + 1].astype(str).tolist()
    if len(texts) not in (1, count):
        raise refusal(f"has {count} channels, and {len(texts)} entries in `{kind}`.")
    return list(texts * (count // len(texts)))
