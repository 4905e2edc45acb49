"""Tells a recording's format by its content, and reads its channels."""

import math
import re
from dataclasses import replace

from conceptserve_runtime._common import ConceptError, PreconditionError, quoted
from ._channels import Channel, channel_key, conversion
from ._csv import read_csv
from ._numpy import read_npy, read_npz
from ._recording import Recording, header_lines, is_header, refusal, require_size

_WFDB_START = re.compile(r"[\w./-]+ \d+( .*)?\n\S*[^\d\s.,+-]\S* \d+")


def read_channels(recording: Recording) -> list[Channel]:
    """Reads every channel, with what the caller said where the file does not."""
    require_size(sum(len(content) for _, content in recording.files))
    try:
        channels = _read(recording.files)
    except (ConceptError, MemoryError):
        raise
    except ImportError as error:
        raise PreconditionError(
            f"Reading WFDB and EDF needs the `signals` extra ({error.name} cannot be imported). "
            "In conceptserve's folder, run: pip install '.[signals]'",
            reason="EXTRA_MISSING",
        ) from None
    except Exception:  # On damaged data, the readers raise all kinds of errors.
        raise refusal("is damaged, and cannot be read. Save it again.") from None
    return _completed(channels, recording)


def _read(files: tuple[tuple[str, bytes], ...]) -> list[Channel]:
    headers = [file for file in files if is_header(file[0])]
    headers = headers or [file for file in files if _starts_as_header(file[1])]
    if len(headers) == 1:
        from ._wfdb import read_wfdb

        return read_wfdb(headers[0][1], [file for file in files if file is not headers[0]])
    if len(files) != 1:
        raise refusal(
            f"has {len(files)} files. It is one file, or one WFDB header with its signal files."
        )
    ((name, content),) = files
    if name.lower().endswith(".dat") and b"\0" in content:
        raise refusal(
            f"lacks the WFDB header (.hea) of {quoted(name)}. Give both files together.",
            "SIGNAL_FILE_MISSING",
        )
    if content.startswith((b"0       ", b"\xffBIOSEMI")):
        from ._edf import read_edf

        return read_edf(content)
    if content.startswith(b"\x93NUMPY"):
        return read_npy(content)
    return read_npz(content) if content.startswith(b"PK") else read_csv(content)


def _starts_as_header(content: bytes) -> bool:
    return bool(_WFDB_START.match("\n".join(header_lines(content[:1024]))))


def _completed(channels: list[Channel], recording: Recording) -> list[Channel]:
    """Fills in what the caller said. It must not contradict the file."""
    rate, unit = recording.rate, recording.unit
    if len(recording.channels) not in (0, len(channels)):
        raise refusal(
            f"has {len(channels)} channel(s), and {len(recording.channels)} names were given.",
            "MISSING_CHANNEL",
        )
    for each in (rate, *(channel.rate for channel in channels)):
        if each is not None and not 0 < each < math.inf:
            raise refusal(f"cannot have a rate of {each} Hz.", "INVALID_RATE")
    rates = [channel.rate for channel in channels if channel.rate]
    if rate and rates and not any(math.isclose(rate, each, rel_tol=1e-3) for each in rates):
        raise refusal(f"says that its rate is {rates[0]:g} Hz, and not {rate:g}.", "INVALID_RATE")
    units = [channel.unit for channel in channels]
    if unit and all(units) and not any(conversion(unit, each) == 1 for each in units):
        problem = f"says that its unit is {quoted(units[0])}, and not {quoted(unit)}."
        raise refusal(problem, "UNKNOWN_UNIT")
    own = [channel_key(channel.name) for channel in channels]
    for at, name in enumerate(recording.channels):
        # Giving "ch1" a name is no contradiction. Moving one of the file's own names is.
        if (key := channel_key(name)) != own[at] and key in own:
            raise refusal(
                f"says that {quoted(name)} is its channel {own.index(key) + 1}, and not {at + 1}. "
                "Give no names for a file that has them.",
                "MISSING_CHANNEL",
            )
    names = recording.channels or [channel.name for channel in channels]
    return [
        replace(channel, name=name.strip(), unit=channel.unit or unit, rate=channel.rate or rate)
        for name, channel in zip(names, channels, strict=True)
    ]
