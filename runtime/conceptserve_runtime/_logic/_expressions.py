"""Parses `CLASS: EXPRESSION`, where a name may hold spaces, brackets or even the word "and"."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from conceptserve_runtime._bundle import GROUP_SEPARATOR
from conceptserve_runtime._common import InvalidInputError, quoted, suggestion

#: The rule of the class that holds wherever no other does.
OTHERWISE = "otherwise"

_DEEPEST = 50
_SIGN = re.compile(r"[()\[\]]|(?:and|or|not)(?![^\s()\[\]\"“])", re.IGNORECASE)
_QUOTED = re.compile(r"\"([^\"]+)\"|“([^”]+)”|'([^']+)'|`([^`]+)`")
_END_OF_NAME = re.compile(r" ?(?:$|[)\]])| (?:and|or)(?![^ ()\[\]\"“])", re.IGNORECASE)
_END_OF_NEW_NAME = re.compile(r" ?(?:$|[()\[\]])| (?:and|or|not)(?![^ ()\[\]\"“])", re.IGNORECASE)
_OTHER_NOTATION = re.compile(r"[&|!~^=<>,;¬∧\N{LOGICAL OR}\"]|(?<!:):(?!:)| (?i:xor|nor|then) ")
_COLON = re.compile(r"(?<!:):(?!:)")
_CLOSING = {"(": ")", "[": "]"}


class Operation(NamedTuple):
    """An "and" or an "or" of its operands, or a "not" of its only one."""

    operator: str
    operands: tuple["Expression", ...]


#: A string is a concept's name.
Expression = Operation | str


class Names:
    """Known names, found in any letter case and spacing. If `is_open`, others are taken too."""

    def __init__(self, kind: str, known: Iterable[str], *, is_open: bool = False) -> None:
        self._kind, self._is_open = kind, is_open
        self._exact = {_tidy(name): name for name in known}
        self._folded = {tidy.casefold(): name for tidy, name in self._exact.items()}
        groups = (tidy.partition(GROUP_SEPARATOR)[0] for tidy in self._exact)
        self._groups = {group.casefold(): group for group in groups}
        self.longest = max(map(len, self._exact), default=0)

    def find(self, text: str) -> str | None:
        """Returns the known spelling, or None."""
        return self._exact.get(tidy := _tidy(text)) or self._folded.get(tidy.casefold())

    def require(self, text: str, where: str) -> str:
        """Returns the known spelling, or raises an error that starts with `where`."""
        if found := self.find(text):
            return found
        if self._is_open:
            group, separator, member = _tidy(text).partition(GROUP_SEPARATOR)
            name = self._groups.setdefault(group.casefold(), group) + separator + member
            return self._folded.setdefault(name.casefold(), name)
        known = list(self._exact.values())
        raise InvalidInputError(
            f"{where}: there is no {self._kind} {quoted(text.strip())}. "
            + suggestion(text, known, f"Choose from {quoted(known, 400)}."),
            reason=f"UNKNOWN_{self._kind.upper()}",
            metadata={self._kind: text.strip()[:200]},
        )


def split_rule(line: str, classes: Names, where: str) -> tuple[str, str]:
    """Returns the class and the expression's text. A class's own name may hold a colon."""
    colons = [found.start() for found in _COLON.finditer(line, 0, classes.longest + 200)]
    if not colons:
        raise _invalid(where, f"{quoted(line)} is not CLASS: EXPRESSION, such as `ill: a and b`.")
    at = next((at for at in reversed(colons) if classes.find(line[:at])), colons[0])
    label, text = line[:at].strip(), _tidy(line[at + 1 :])
    if not classes.find(label) and (inside := _QUOTED.fullmatch(label)):
        label = inside[inside.lastindex or 0]
    return classes.require(label, where), OTHERWISE if text.casefold() == OTHERWISE else text


def parse(text: str, concepts: Names, where: str) -> Expression:
    """Parses an expression, in which "not" binds before "and", and "and" before "or"."""
    ahead = list(_tokens(_tidy(text), concepts, where))[::-1]

    def takes(sign: str) -> bool:
        return bool(ahead and ahead[-1] == (sign, False) and ahead.pop())

    def unexpected(wanted: str) -> InvalidInputError:
        found = f"before {quoted(ahead[-1][0])}" if ahead else "at the end"
        return _invalid(where, f"{wanted} is missing {found}.")

    def joined(operator: str, depth: int) -> Expression:
        parts: list[Expression] = []
        while not parts or takes(operator):
            parts.append(joined("and", depth) if operator == "or" else single(depth))
        return Operation(operator, tuple(parts)) if len(parts) > 1 else parts[0]

    def single(depth: int) -> Expression:
        if depth > _DEEPEST:
            raise _invalid(where, f"it nests more than {_DEEPEST} deep, which is the limit.")
        if takes("not"):
            return Operation("not", (single(depth + 1),))
        for opening, closing in _CLOSING.items():
            if takes(opening):
                inner = joined("or", depth + 1)
                if not takes(closing):
                    raise unexpected(f"`and`, `or` or a closing {closing!r}")
                return inner
        if not ahead or not ahead[-1][1]:
            raise unexpected("a concept")
        return ahead.pop()[0]

    expression = joined("or", 0)
    if ahead:
        is_closing = ahead[-1][0] in _CLOSING.values()
        raise unexpected("an opening bracket" if is_closing else "`and` or `or`")
    return expression


def names_in(expression: Expression) -> Iterator[str]:
    """Yields the concepts as they come, repeats included."""
    if isinstance(expression, str):
        yield expression
    else:
        for operand in expression.operands:
            yield from names_in(operand)


def _tokens(text: str, concepts: Names, where: str) -> Iterator[tuple[str, bool]]:
    """Yields each word or sign, with whether it is a name. The longest known name wins."""
    at = 0
    while at < len(text):
        sign, window = _SIGN.match(text, at), text[at : at + concepts.longest + 5]
        ends = [found.start() for found in _END_OF_NAME.finditer(window)]
        end = next((end for end in reversed(ends) if concepts.find(window[:end])), 0)
        if end > (len(sign[0]) if sign else 0):
            yield concepts.require(window[:end], where), True
            at += end
        elif sign:
            yield sign[0].casefold(), False
            at = sign.end()
        elif inside := _QUOTED.match(text, at):
            yield concepts.require(inside[inside.lastindex or 0], where), True
            at = inside.end()
        else:
            end = next(_END_OF_NEW_NAME.finditer(text, at)).start()
            yield _unquoted(text[at:end], concepts, where), True
            at = end
        at += text.startswith(" ", at)


def _unquoted(name: str, concepts: Names, where: str) -> str:
    if not concepts.find(name) and (other := _OTHER_NOTATION.search(name)):
        raise _invalid(
            where,
            f"{other[0].strip()!r} in {quoted(name)} is not understood. Join concepts with and, "
            "or, not and brackets, and write a group's member as group::member. If it is part of "
            "a name, put the name in double quotes.",
        )
    return concepts.require(name, where)


def _tidy(text: str) -> str:
    return re.sub(" ?:: ?", "::", " ".join(unicodedata.normalize("NFC", text).split()))


def _invalid(where: str, problem: str) -> InvalidInputError:
    return InvalidInputError(f"{where}: {problem}", reason="INVALID_RULES")
