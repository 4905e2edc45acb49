"""Reads a WFDB record with the `wfdb` library, which only ever sees files that were sent."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import wfdb

from conceptserve_runtime._common import quoted
from ._channels import Channel, require_channels, require_samples
from ._recording import base_name, header_lines, refusal

# The bytes of one sample, by format. Those left out hold FLAC, or nothing.
_BYTES = {"8": 1, "80": 1, "16": 2, "61": 2, "160": 2, "24": 3, "32": 4, "212": 1.5}
_BYTES |= {"310": 4 / 3, "311": 4 / 3}
_RECORD_LINE = re.compile(r"\S+ (\d{1,9})(?: (?:[\d.]+\S*)(?: (\d+)(?: .*)?)?)?")


def read_wfdb(header: bytes, others: Sequence[tuple[str, bytes]]) -> list[Channel]:
    """Reads the record of `header` from the `others`, each a name and a content."""
    first, *lines = header_lines(header) or [""]
    if "/" in first.partition(" ")[0]:
        raise refusal("is a WFDB record in several segments. Send one segment's own files.")
    if not (stated := _RECORD_LINE.fullmatch(first)) or int(stated[1]) != len(lines):
        raise refusal("has a WFDB header that is cut off or damaged: it must list each signal.")
    require_channels(len(lines))
    require_samples(len(lines) * int(stated[2] or 0))
    names, specs = zip(*(line.split(" ", 1) for line in lines), strict=True)
    files = _signal_files(list(dict.fromkeys(names)), others)
    # The library opens whatever a header names, even a URL. So it gets a header with our names.
    ours = {name: f"s{number}.dat" for number, name in enumerate(files)}
    rewritten = [f"r {first.partition(' ')[2]}"]
    rewritten += [f"{ours[name]} {spec}" for name, spec in zip(names, specs, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "r.hea").write_text("\n".join(rewritten) + "\n")
        record = str(Path(folder, "r"))
        _check_lengths(wfdb.rdheader(record), names, files)
        for name, content in files.items():
            Path(folder, ours[name]).write_bytes(content)
        read = wfdb.rdrecord(record, smooth_frames=False)
    described = zip(read.sig_name, read.units, read.samps_per_frame, read.e_p_signal, strict=True)
    return [
        Channel(name or "", unit or "", float(read.fs * per_frame), values)
        for name, unit, per_frame, values in described
    ]


def _signal_files(names: list[str], others: Sequence[tuple[str, bytes]]) -> dict[str, bytes]:
    sent = {base_name(name).casefold(): content for name, content in others}
    if len(names) == len(others) == 1 and not others[0][0].lower().endswith(".dat"):
        return {names[0]: others[0][1]}
    for name in names:
        if base_name(name).casefold() not in sent:
            raise refusal(
                f"lacks the file {quoted(base_name(name))}, which its WFDB header names. "
                "Give the header and its signal files together.",
                "SIGNAL_FILE_MISSING",
            )
    return {name: sent[base_name(name).casefold()] for name in names}


def _check_lengths(header: Any, names: Sequence[str], files: dict[str, bytes]) -> None:
    if unknown := set(header.fmt) - _BYTES.keys():
        raise refusal(f"is in WFDB's format {min(unknown)}, which is not read. Save it as 16.")
    total = 0
    for name, content in files.items():
        own = [at for at, each in enumerate(names) if each == name]
        frame = sum(_BYTES[header.fmt[at]] * header.samps_per_frame[at] for at in own)
        there = int((len(content) - (header.byte_offset[own[0]] or 0)) / frame + 1e-6)
        if there < (header.sig_len or 1):
            raise refusal(
                f"is cut off: {quoted(base_name(name))} holds {max(there, 0):,} of the "
                f"{header.sig_len or 0:,} samples that its header promises.",
                "SIGNAL_TRUNCATED",
            )
        frames = (header.sig_len or there) + max(skew or 0 for skew in header.skew)
        total += frames * sum(header.samps_per_frame[at] for at in own)
    require_samples(total)
