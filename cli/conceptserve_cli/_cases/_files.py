"""Writes a stored case's picture, recording or graph into a data folder."""

import hashlib
import io
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from conceptserve_runtime._inputs import RawPixels, Recording, read_channels, recording_files

# For people and their viewers: conceptserve tells a format by its content. Each is at an offset.
_PICTURE_SUFFIXES = (
    (128, b"DICM", ".dcm"),
    (0, b"\xff\xd8", ".jpg"),
    (0, b"\x89PNG", ".png"),
    (0, b"II", ".tif"),
    (0, b"MM", ".tif"),
    (0, b"BM", ".bmp"),
    (0, b"GIF", ".gif"),
    (8, b"WEBP", ".webp"),
    (4, b"ftypavi", ".avif"),
    (4, b"ftyp", ".heic"),
)
_SIGNAL_SUFFIXES = {
    b"0       ": ".edf",
    b"\xffBIOSEMI": ".bdf",
    b"\x93NUMPY": ".npy",
    b"PK": ".npz",
}
# A caller chose the name, so it must be one that stays in its folder on any system.
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,100}", re.ASCII)


def save_picture(image: bytes | RawPixels, folder: Path) -> str:
    """Writes a file as it came, or pixels without loss. Returns its path within the folder."""
    content = _encoded(image) if isinstance(image, RawPixels) else image
    suffixes = (suffix for at, start, suffix in _PICTURE_SUFFIXES if content.startswith(start, at))
    return _save(content, folder, "images", next(suffixes, ".img"))


def save_signal(recording: Recording, folder: Path) -> str:
    """Writes the files as they came if they say all, and else an archive that does.

    Returns the path within the folder, which for a WFDB record is its header's.
    """
    files = recording.files
    is_whole = not (recording.rate or recording.channels or recording.unit)
    if is_whole and len(files) > 1 and (header := _save_record(files, folder)):
        return header
    content = files[0][1] if is_whole and len(files) == 1 else _archive(recording)
    suffixes = (suffix for start, suffix in _SIGNAL_SUFFIXES.items() if content.startswith(start))
    return _save(content, folder, "signals", next(suffixes, ".csv"))


def save_graph(content: bytes, folder: Path) -> str:
    """Writes the file as it came. Returns its path within the folder."""
    return _save(content, folder, "graphs", ".json")


def _save(content: bytes, folder: Path, kind: str, suffix: str) -> str:
    name = f"{kind}/{_name_of(content)}{suffix}"
    (folder / kind).mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    return name


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _save_record(files: tuple[tuple[str, bytes], ...], folder: Path) -> str | None:
    """Gives a WFDB record a folder of its own, unless its header would not find its files there."""
    names = [name for name, _ in files]
    header = next((name for name in names if name.lower().endswith(".hea")), None)
    if not header or not all(map(_PLAIN_NAME.fullmatch, names)):
        return None
    own = folder / "signals" / _name_of(b"".join(part for _, part in sorted(files)))
    if is_new := not own.exists():
        own.mkdir(parents=True)
        for name, content in files:
            (own / name).write_bytes(content)
    if sorted(each.name for each in recording_files(own / header)) == sorted(names):
        return (own / header).relative_to(folder).as_posix()
    if is_new:
        shutil.rmtree(own)
    return None


def _archive(recording: Recording) -> bytes:
    channels = read_channels(recording)
    fastest = max(channels, key=lambda each: len(each.values))
    # One array holds them all, so a channel of a lower rate gets samples in between.
    times = np.arange(len(fastest.values)) / len(fastest.values)
    signal = [
        each.values
        if len(each.values) == len(times)
        else np.interp(times, np.arange(len(each.values)) / len(each.values), each.values)
        for each in channels
    ]
    arrays: dict[str, Any] = {
        "signal": signal,
        "channels": [each.name for each in channels],
        "units": [each.unit for each in channels],
        **({"rate": fastest.rate} if fastest.rate else {}),
    }
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _encoded(pixels: RawPixels) -> bytes:
    array, file = pixels.array(), io.BytesIO()
    array = array[..., 0] if pixels.channels == 1 else array
    if array.dtype == np.uint8:
        Image.fromarray(array).save(file, "PNG")
    else:
        tifffile.imwrite(file, array, photometric="rgb" if pixels.channels > 1 else "minisblack")
    return file.getvalue()
