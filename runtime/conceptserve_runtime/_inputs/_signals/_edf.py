"""Reads EDF, EDF+ and BDF with `edfio`. The patient's fields and annotations are not used."""

import io

import edfio

from ._channels import Channel, require_channels, require_samples
from ._recording import refusal

_HEADER = 256
# Where the header has the number of data records, and of channels.
_RECORDS, _CHANNELS = slice(236, 244), slice(252, 256)
# Each channel's bytes in the header before its samples in a record, and those of that field.
_BEFORE_SAMPLES, _FIELD = 216, 8


def read_edf(content: bytes) -> list[Channel]:
    """Reads every channel in its own rate and unit."""
    is_bdf = content.startswith(b"\xff")
    _check_length(content, 3 if is_bdf else 2)
    read = edfio.read_bdf if is_bdf else edfio.read_edf
    recording = read(io.BytesIO(content), header_encoding="latin-1")
    if not recording.is_continuous:
        raise refusal("has gaps: it is a discontinuous EDF+ file.", "SIGNAL_GAP")
    return [
        # Against the standard, some write the micro sign, and in UTF-8.
        Channel(s.label, s.physical_dimension.replace("\xc2", ""), s.sampling_frequency, s.data)
        for s in recording.signals
    ]


def _check_length(content: bytes, sample_bytes: int) -> None:
    """The library would only warn of a file that is cut off, and return what there is."""
    if len(content) < _HEADER or len(content) < _HEADER * (1 + (count := int(content[_CHANNELS]))):
        raise refusal("is cut off inside its EDF header.", "SIGNAL_TRUNCATED")
    require_channels(count)
    start = _HEADER + count * _BEFORE_SAMPLES
    fields = range(start, start + count * _FIELD, _FIELD)
    in_record = sum(int(content[at : at + _FIELD]) for at in fields)
    there = (len(content) - _HEADER * (1 + count)) // (sample_bytes * in_record)
    require_samples(in_record * max(promised := int(content[_RECORDS]), there))
    if there < max(promised, 1):
        raise refusal(
            f"is cut off: it holds {there:,} of the {promised:,} data records that its header "
            "promises.",
            "SIGNAL_TRUNCATED",
        )
