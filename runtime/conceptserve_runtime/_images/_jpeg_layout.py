"""Walks a JPEG's markers, to find where its data ends and whether every scan is there."""

import re
from dataclasses import dataclass

from conceptserve_runtime._images._refusals import truncated, undecodable

END = b"\xff\xd9"

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_SCAN, _END_OF_IMAGE = 0xDA, 0xD9
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _PROGRESSIVE, _FIRST_ARITHMETIC = {0xC0, 0xC1}, {0xC2, 0xCA}, 0xC9
# Each scan costs a pass over the whole picture. Encoders write about ten.
_MOST_SCANS = 100
_MOST_SEGMENTS = 5000
_MOST_STRAY_BYTES = 2**18


@dataclass(frozen=True, slots=True)
class Layout:
    """What the markers say."""

    #: Where the data of the last scan ends.
    end: int
    #: Whether one sequential scan holds the whole picture.
    is_one_pass: bool
    is_huffman: bool


def read_layout(content: bytes) -> Layout:
    """Raises unless the scans cover every coefficient of every channel, to its last bit."""
    position, process, scans, stray = 2, 0, 0, 0
    missing: dict[int, int] = {}  # For each channel, a bit for each of its 64 coefficients.
    for _ in range(_MOST_SEGMENTS):
        found = _MARKER.search(content, position)
        if not found or (marker := content[found.start() + 1]) == _END_OF_IMAGE:
            raise truncated()
        stray += 0 if scans else found.start() - position
        position = found.end() + max(2, int.from_bytes(content[found.end() : found.end() + 2]))
        if position > len(content):
            raise truncated()
        if marker in _FRAMES:
            process, channels = marker, content[found.end() + 8 : position : 3]
            missing = dict.fromkeys(channels, 2**64 - 1)
        elif marker == _SCAN:
            scans += 1
            if scans > _MOST_SCANS or stray > _MOST_STRAY_BYTES:
                break
            _tick_off(missing, content[found.end() + 2 : position], process in _PROGRESSIVE)
            if not any(missing.values()):
                after = _MARKER.search(content, position)
                if not after:
                    raise truncated()
                is_one_pass = scans == 1 and process in _SEQUENTIAL
                return Layout(after.start(), is_one_pass, process < _FIRST_ARITHMETIC)
    raise undecodable("it has far more parts than any JPEG needs")


def _tick_off(missing: dict[int, int], scan: bytes, is_progressive: bool) -> None:
    first, last, bits = scan[-3:]
    if not is_progressive:
        first, last, bits = 0, 63, 0
    # Some encoders give every channel the same number, or other numbers than the frame's.
    channels = missing if scan[0] >= len(missing) else scan[1:-3:2]
    if bits & 0x0F == 0:
        for channel in channels:
            missing[channel] &= ~((2 << last) - (1 << first))
