"""Reads the files of `--logic` and `--graph`: a rule, or an edge, on each line."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from conceptserve_dataio._tables import is_workbook, open_text, tidy_name
from conceptserve_runtime._common import InvalidInputError, quoted, read_file
from conceptserve_runtime._logic import Names, split_rule

_MOST_BYTES = 1_000_000
_COMMENT = re.compile(r"^#.*| #(?!\d).*")
_LIST_MARK = re.compile(r"^[-*\N{BULLET}] ")
_IN_QUOTES = re.compile(r'"((?:[^"]|"")*)"')
_CONTROL = re.compile(r"[\x00-\x1f]")
_CARRIES_ON = re.compile(r"(?i)(and|or)[ (\[]|[)\]]")
_UNFINISHED = re.compile(r"(?i)( (and|or|not)|[:(\[])$")
_ARROW = re.compile(r"[-=\N{EN DASH}\N{EM DASH}]+>|[→⟶⇒]")


class WrittenRule(NamedTuple):
    """A class, the text of its expression, and where that stands."""

    label: str
    text: str
    place: str


def read_rules(path: Path, classes: Sequence[str], encoding: str | None) -> list[WrittenRule]:
    """Reads lines of `CLASS: EXPRESSION`. One goes on after, or before, an `and` or an `or`."""
    whole: list[tuple[int, list[str]]] = []
    for number, line in _lines(path, encoding, "INVALID_RULES"):
        if whole and (_CARRIES_ON.match(line) or _UNFINISHED.search(whole[-1][1][-1][-4:])):
            whole[-1][1].append(line)
        else:
            whole.append((number, [line]))
    names = Names("class", classes)
    placed = ((" ".join(parts), f"{path}, line {number}") for number, parts in whole)
    return [WrittenRule(*split_rule(line, names, place), place) for line, place in placed]


def read_edges(path: Path, encoding: str | None) -> Iterator[tuple[tuple[str, str], str]]:
    """Yields the cause, the effect and the line of each `CAUSE -> EFFECT`, or of a longer chain."""
    for number, line in _lines(path, encoding, "INVALID_GRAPH"):
        names = [name.strip().strip('"“”') for name in _ARROW.split(line)]
        if len(names) < 2 or not all(names) or "<-" in line:
            raise InvalidInputError(
                f"{path}, line {number}: {quoted(line)} is not CAUSE -> EFFECT.",
                reason="INVALID_GRAPH",
            )
        yield from ((edge, f"line {number}") for edge in pairwise(names))


def _lines(path: Path, encoding: str | None, reason: str) -> list[tuple[int, str]]:
    """The lines that say something, without what a list or a spreadsheet puts around them."""

    def invalid(problem: str) -> InvalidInputError:
        return InvalidInputError(f"{path}{problem}", reason=reason)

    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise invalid(f" has more than {_MOST_BYTES:,} bytes, which is the limit.")
    if is_workbook(content := read_file(path)):
        raise invalid(" is a workbook or a document. Save it as plain text.")
    lines = []
    for number, raw in enumerate(open_text(path, content, encoding), start=1):
        line = _LIST_MARK.sub("", _COMMENT.sub("", tidy_name(raw))).rstrip("\x1a,; ")
        if control := _CONTROL.search(line):
            raise invalid(f", line {number} has the control character {control[0]!r}.")
        if cell := _IN_QUOTES.fullmatch(line):
            line = cell[1].replace('""', '"').strip()
        if line:
            lines.append((number, line))
    if not lines:
        raise invalid(" is empty, or holds only comments.")
    return lines
