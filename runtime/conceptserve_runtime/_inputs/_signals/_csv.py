"""Reads a signal from a text table: a column for each channel, and perhaps one for the time."""

import csv
import json
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._common import quoted
from ._channels import MAX_CHANNELS, Channel, conversion, is_unit, require_channels, require_samples
from ._recording import refusal

_DELIMITERS = ("\t", ";", "|", ",", " ")
_MOST_LINES_ABOVE = 200
# Fewer than other formats may have samples, since each cell is a Python string for a while.
_MOST_CELLS = 2_000_000
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(.*?)\s*[(\[](.*)[)\]]")
_TIME = re.compile(r"(elapsed ?)?time(stamp)?|t|s|secs?|seconds|ms|milliseconds|zeit|temps")
_COUNTER = re.compile(r"#|index|unnamed: 0|samples?( ?(#|no\.?|number|index))?")
_SECONDS = {"": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "milliseconds": 1e-3, "msec": 1e-3}
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d?(?:[.,]\d*)?)")


def read_csv(content: bytes) -> list[Channel]:
    """Reads the columns under their names, with units in the header or in a row below it."""
    encoding = json.detect_encoding(content)
    # Outside names and units all is ASCII, and Windows' micro sign is Latin-1's.
    text = content.decode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")
    require_samples(max(map(text.count, "\r\n")), _MOST_CELLS)
    lines = text.replace("\udcb5", "\u00b5").replace("\N{MINUS SIGN}", "-").splitlines()
    delimiter, start = _find_numbers(lines)
    width = len(_cells(lines[start], delimiter))
    if width > MAX_CHANNELS:
        raise refusal(
            f"has {width:,} columns. A CSV file has a column for each channel, {MAX_CHANNELS} at "
            "most, and a row for each sample.",
            "SIGNAL_TOO_LARGE",
        )
    require_samples(width * (len(lines) - start), _MOST_CELLS)
    names, units = _header([_cells(line, delimiter) for line in lines[:start]], width)
    is_timed = any(_TIME.fullmatch(name.casefold()) for name in names)
    columns = _columns(lines, start, delimiter, width, is_timed)

    rate, channels, has_names = None, [], bool({*names} - {"", "#"})
    for name, unit, cells in zip(names, units, columns, strict=True):
        if _TIME.fullmatch(name.casefold()):
            rate = rate or _rate(_seconds(cells, name, unit))
        elif not (_COUNTER.fullmatch(name.casefold()) or (has_names and not name)):
            values = _numbers(cells)
            if not (has_names and np.isnan(values).all()):  # Remarks are no channel.
                channels.append((name, unit, values))
    require_channels(len(channels))
    return [Channel(name, unit, rate, values) for name, unit, values in channels]


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip().strip("'") for cell in cells]


def _is_comment(line: str) -> bool:
    """A spreadsheet's errors, such as #N/A and #DIV/0!, are cells."""
    return line.lstrip().startswith("#") and not re.match(r"#(N/?[AV]\b|[A-Z/0]+[!?]|##)", line)


def _find_numbers(lines: Sequence[str]) -> tuple[str, int]:
    """Returns the delimiter, and the first line of samples."""
    head = [line[:50_000] for line in lines[:_MOST_LINES_ABOVE]]
    last = next((line for line in reversed(head[:-1]) if re.search(r"\d", line)), "")
    delimiter = next((each for each in _DELIMITERS if each in last.strip()), ",")
    if last and all(re.fullmatch(r"-?\d+,\d+", word) for word in last.split(" ")):
        # Decimal commas in one column, or between spaces, unless a header has commas too.
        has_header = any("," in line and re.search("[a-zA-Z]", line) for line in head)
        delimiter = "," if has_header and " " not in last else " "
    least = max(len(_cells(last, delimiter)) / 2, 1)
    for at, line in enumerate(head):
        cells = [] if _is_comment(line) else _cells(line, delimiter)
        numbers = [c for c in cells if _NUMBER.fullmatch(c) or c.casefold() == "nan"]
        # pandas names unnamed columns 0, 1, 2.
        is_header = len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))
        if not is_header and len(numbers) >= least:
            is_setting = len(cells) == 2 and len(numbers) == 1 and not _CLOCK.search(cells[0])
            if not is_setting:  # Such as "rate,500".
                return delimiter, at
    raise refusal(
        "is not WFDB, EDF, NumPy, or a CSV file with a column of numbers for each channel."
    )


def _header(above: list[list[str]], width: int) -> tuple[list[str], list[str]]:
    rows = [[unicodedata.normalize("NFKC", c[:200]) for c in row] for row in above if any(row)]
    if rows and rows[-1][0].startswith("#") and len(rows[-1]) >= width:  # As NumPy writes it.
        first = rows[-1][0].lstrip("# ")
        rows[-1] = [first] * bool(first or len(rows[-1]) == width) + rows[-1][1:]
    rows = [row for row in rows if not row[0].startswith("#") or row[0] == "#"][-2:]
    if not rows:
        return [""] * width, [""] * width
    if len(rows[-1]) == width - 1:  # R writes no name over its row numbers.
        rows[-1] = ["", *rows[-1]]
    if width == 1:
        rows = [[" ".join(row)] for row in rows]
    if len(rows[-1]) < width or any(rows[-1][width:]):
        raise refusal(f"has {width} columns of numbers, and {len(rows[-1])} names above them.")
    last = [cell.strip("()[]") for cell in rows[-1][:width]]
    are_units = any(map(is_unit, last)) or all(cell[:1] in "([-" for cell in rows[-1])
    if len(rows) == 2 and len(rows[0]) >= width and are_units and rows[0][width - 1]:
        names, units = zip(*map(_name_and_unit, rows[0][:width]), strict=True)
        return list(names), [own.strip("-") or unit for own, unit in zip(last, units, strict=True)]
    names, units = zip(*map(_name_and_unit, rows[-1][:width]), strict=True)
    named = [name for name in names if name]
    if named and named == list(map(str, range(len(named)))):  # pandas, over no names of its own.
        names = tuple("" if name else "#" for name in names)
    return list(names), list(units)


def _name_and_unit(cell: str) -> tuple[str, str]:
    if found := _WITH_UNIT.fullmatch(cell):
        return found[1], found[2].strip()
    # II_mV, but not V_1 or foot_l.
    if found := re.fullmatch(r"(.+?)(?: in |[ _/]+)(\w+)", cell):
        is_of_time = _TIME.fullmatch(found[1].casefold())
        if is_of_time or conversion(found[2], "V"):
            return found[1], found[2]
    return cell, ""


def _columns(
    lines: list[str], start: int, delimiter: str, width: int, is_timed: bool
) -> list[Sequence[str]]:
    end = len(lines)
    while not lines[end - 1].strip(f"{delimiter} "):
        end -= 1
    body = ("" if _is_comment(line) else line.strip(" ") for line in lines[start:end])
    cells: list[str] = []
    for number, row in enumerate(csv.reader(body, delimiter=delimiter, skipinitialspace=True)):
        # A row of empty cells is a gap, unless the times will tell that none is missing.
        if not row or (is_timed and not any(row)):
            continue
        if len(row) < width or any(row[width:]):
            raise refusal(
                f"has {len(row)} cells in line {start + number + 1}, and {width} in the lines "
                "above. It may be cut off.",
                "SIGNAL_TRUNCATED",
            )
        cells += row[:width]
    return [cells[column::width] for column in range(width)]


def _numbers(cells: Sequence[str]) -> NDArray[np.float64]:
    """A cell that is no number is a gap, which matters only in a channel that the model reads."""
    try:
        return np.array(cells, np.float64)
    except ValueError:
        texts = (cell.strip().strip("'") for cell in cells)
        return np.array(
            [float(t.replace(",", ".")) if _NUMBER.fullmatch(t) else np.nan for t in texts]
        )


def _seconds(cells: Sequence[str], name: str, unit: str) -> NDArray[np.float64]:
    if _CLOCK.search(cells[0]):
        clocks = [_CLOCK.search(cell[:100]) for cell in cells]
        parts = [
            [float(p.replace(",", ".")) for p in c.groups("0")] if c else [np.nan] * 3
            for c in clocks
        ]
        seconds: NDArray[np.float64] = np.unwrap(np.array(parts) @ [3600, 60, 1], period=86_400)
        return seconds
    unit = unit or (name if name.casefold() in ("ms", "milliseconds") else "")
    if (scale := _SECONDS.get(unit.casefold()) or conversion(unit, "s")) is None:
        raise refusal(f"gives its time in {quoted(unit)}. Use s or ms.", "UNKNOWN_UNIT")
    return scale * _numbers(cells)


def _rate(times: NDArray[np.float64]) -> float:
    steps, span = np.diff(times), times[-1] - times[0]
    if not (is_number := np.isfinite(times)).all():
        problem = f"has a gap: its sample {is_number.argmin() + 1:,} has no number as its time."
        raise refusal(problem, "SIGNAL_GAP")
    if not span > 0:
        raise refusal("has a time column that does not rise from its first row to its last.")
    # Times are rounded, perhaps to less than a step. A dropped sample doubles one.
    step = span / len(steps)
    if not (is_even := (steps >= 0) & (steps < 1.75 * step)).all():
        at = int(is_even.argmin())
        raise refusal(
            f"has a gap: its time goes from {times[at]:g} s to {times[at + 1]:g} s, and is "
            f"otherwise in steps of {step:.3g} s.",
            "SIGNAL_GAP",
        )
    whole = round(1 / step)
    return float(whole if whole and abs(len(steps) / whole - span) < step / 2 else 1 / step)
