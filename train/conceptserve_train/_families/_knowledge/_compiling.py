"""Compiles rules to sentential decision diagrams with PySDD, and checks them there.

A variable's state is written in bits, which sit together in a balanced tree of the variables. So
every assignment of the bits is a possible case, and a diagram's depth is logarithmic.
"""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce
from itertools import count
from operator import and_, or_
from pathlib import Path
from typing import Any

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_runtime._logic import OTHERWISE, Expression, Names, described, names_in, parse
from ._variables import Variable, variables_of

#: A node of PySDD's, which has no type annotations.
Diagram = Any
#: The most products in a circuit.
MOST_PRODUCTS = 50_000
# Of all the diagrams that are made on the way.
_MOST_WORK = 2_000_000
# One step cannot be interrupted, and may pair each product of a diagram with each of another's.
_MOST_PAIRS, _MOST_PAIRS_AT_THE_TOP = 50_000_000, 200_000


class CompiledRules:
    """Each class's rule as a diagram.

    Args:
        rules: Each class's expression.
        schema: The classes and concepts.
        places: Where each rule was written, for errors.
    """

    def __init__(
        self, rules: Mapping[str, str], schema: Schema, places: Mapping[str, str] | None = None
    ) -> None:
        self._schema, self._rules = schema, rules
        self._places = places or {label: f"The rule for {quoted(label)}" for label in rules}
        names = Names("concept", schema.concepts)
        parsed = {
            label: parse(text, names, self._places[label])
            for label, text in rules.items()
            if text != OTHERWISE
        }
        owners = {schema.concepts[c]: each for each in variables_of(schema) for c in each.columns}
        # In the order of their first mention, which keeps related variables together.
        mentioned = (owners[name] for each in parsed.values() for name in names_in(each))
        numbers = count(1)
        self._bits = {
            each: [next(numbers) for _ in range(max(1, (len(each.states) - 1).bit_length()))]
            for each in dict.fromkeys(mentioned)
        }
        self._manager, self._owners = _manager_for(self._bits)
        self._states = {variable: self._state_diagrams(variable) for variable in self._bits}
        self._concepts = {
            schema.concepts[column]: diagram
            for variable, diagrams in self._states.items()
            for column, diagram in zip(variable.columns, diagrams, strict=False)
        }
        self.diagrams = {label: self._compile(each, label) for label, each in parsed.items()}
        self._gap = ~self._covered(list(parsed))
        for label in rules.keys() - parsed.keys():
            self.diagrams[label], self._gap = self._gap, self._manager.false()

    def require_complete(self, source: str) -> None:
        """Raises unless every case has a class, and every class a case."""
        advice = f"Widen a rule, or make one class `{OTHERWISE}`."
        if missing := [label for label in self._schema.classes if label not in self._rules]:
            advice = f"There is no line for the class {quoted(missing[0])}."
        if not self._gap.is_false():
            raise _invalid(
                f"{source}: the rules leave a gap. No class holds for the case "
                f"`{self._example(self._gap)}`. {advice}"
            )
        if missing:
            raise _invalid(f"{source}: the rules can never give a class of the data. {advice}")
        for label, diagram in self.diagrams.items():
            if diagram.is_false():
                raise _invalid(f"{self._places[label]}: the other rules leave no case for it.")

    def shortcut(self, labelled: Collection[int]) -> tuple[str, str, str] | None:
        """Finds a class, and two of its cases that differ only in columns not `labelled`."""
        free = [each for each in self._bits if not any(c in labelled for c in each.columns)]
        for label, diagram in self.diagrams.items():
            for variable in free:
                for state in self._states[variable]:
                    sides = (diagram & state, diagram & ~state)
                    if any(side.is_false() for side in sides):
                        continue
                    shared = self._forgetting(sides[0], free) & self._forgetting(sides[1], free)
                    if not shared.is_false():
                        alike = reduce(and_, (d for _, d in self._choices(shared)), shared)
                        one, other = (self._example(side & alike) for side in sides)
                        return label, one, other
        return None

    def states_of(self, diagram: Diagram) -> list[int] | None:
        """The states in which a diagram of one variable holds; None if it is of several."""
        if (variable := self._owners.get(diagram.vtree().position())) is None:
            return None
        pairs = zip(variable.states, self._states[variable], strict=True)
        return [state for state, each in pairs if not (each & diagram).is_false()]

    def _state_diagrams(self, variable: Variable) -> list[Diagram]:
        codes = range(len(variable.states) - 1)
        literals = (map(self._manager.literal, self._code(variable, code)) for code in codes)
        first = [reduce(and_, each) for each in literals]
        return [*first, ~reduce(or_, first, self._manager.false())]  # With every spare code.

    def _code(self, variable: Variable, state: int) -> list[int]:
        return [bit if state >> at & 1 else -bit for at, bit in enumerate(self._bits[variable])]

    def _compile(self, expression: Expression, label: str) -> Diagram:
        def compiled(part: Expression) -> Diagram:
            if isinstance(part, str):
                return self._concepts[part]
            if part.operator == "not":
                return ~compiled(part.operands[0])
            return joined(and_ if part.operator == "and" else or_, part.operands)

        def joined(join: Callable[..., Diagram], parts: Sequence[Expression]) -> Diagram:
            if not (half := len(parts) // 2):  # By halves, so that few of the diagrams are large.
                return compiled(parts[0])
            return self._step(join, joined(join, parts[:half]), joined(join, parts[half:]), label)

        if (diagram := compiled(expression)).is_false():
            raise _invalid(
                f"{self._places[label]}: the rule can never hold. It contradicts itself, or needs "
                "two members of a group that has exactly one."
            )
        return diagram

    def _covered(self, labels: Sequence[str]) -> Diagram:
        """Returns the cases that have one of these classes. Raises if one has two."""
        if not (half := len(labels) // 2):
            return self.diagrams[labels[0]]
        earlier, later = self._covered(labels[:half]), self._covered(labels[half:])
        if not self._step(and_, earlier, later, labels[-1]).is_false():
            label = self._first_meeting(earlier, labels[half:])
            other = self._first_meeting(self.diagrams[label], labels)
            raise _invalid(
                f"{self._places[label]}: the rule for {quoted(label)} overlaps the rule for "
                f"{quoted(other)} ({self._places[other]}). Both hold for the case "
                f"`{self._example(self.diagrams[label] & self.diagrams[other])}`. Narrow one."
            )
        return self._step(or_, earlier, later, labels[-1])

    def _first_meeting(self, diagram: Diagram, labels: Sequence[str]) -> str:
        return next(each for each in labels if not (self.diagrams[each] & diagram).is_false())

    def _step(self, join: Callable[..., Diagram], a: Diagram, b: Diagram, label: str) -> Diagram:
        """Joins two diagrams, unless that would take too long or give too large a one."""
        pairs, at_the_top = a.size() * b.size(), a.node_size() * b.node_size()
        if pairs <= _MOST_PAIRS and at_the_top <= _MOST_PAIRS_AT_THE_TOP:
            joined = join(a, b)
            if joined.size() <= MOST_PRODUCTS and self._manager.size() <= _MOST_WORK:
                return joined
        raise too_large(f"{self._places[label]}: the rules up to here")

    def _given(self, diagram: Diagram, variable: Variable) -> list[Diagram]:
        """What is left of the diagram in each of the variable's states."""
        return [
            reduce(lambda left, bit: self._manager.condition(bit, left), code, diagram)
            for code in (self._code(variable, state) for state in range(len(variable.states)))
        ]

    def _forgetting(self, diagram: Diagram, variables: Sequence[Variable]) -> Diagram:
        if len(variables) == len(self._bits):
            return self._manager.true()  # It is asked only of diagrams that can hold.
        return reduce(lambda left, each: reduce(or_, self._given(left, each)), variables, diagram)

    def _choices(self, diagram: Diagram) -> Iterator[tuple[int, Diagram]]:
        """Yields states that make the diagram true, of the variables that matter."""
        for variable, diagrams in self._states.items():
            left = self._given(diagram, variable)
            if len({each.id for each in left}) > 1:
                at = min(range(len(left)), key=lambda n: left[n].is_false() - left[n].is_true())
                diagram = left[at]
                yield variable.states[at], diagrams[at]

    def _example(self, diagram: Diagram) -> str:
        concepts = self._schema.concepts
        states = [divmod(state, len(concepts)) for state, _ in self._choices(diagram)]
        return described({concepts[c]: not is_absent for is_absent, c in states}) or "any"


def too_large(subject: str) -> InvalidInputError:
    """Makes the refusal of rules that are past the limit."""
    return InvalidInputError(
        f"{subject} are too large to compile: the limit is {MOST_PRODUCTS:,} products. "
        "Use fewer concepts, or mention those that belong together next to each other.",
        reason="RULES_TOO_LARGE",
    )


def _manager_for(bits: Mapping[Variable, Sequence[int]]) -> tuple[Any, dict[int, Variable]]:
    """Returns PySDD's manager, and which variable each position of its tree lies within."""
    from pysdd.sdd import SddManager, Vtree

    lines: list[str] = []
    owners: dict[int, Variable] = {}
    positions = count()

    def write(parts: Sequence[Sequence[tuple[int, Variable]]]) -> int:
        """Describes a tree, whose positions count from left to right."""
        if len(parts) == 1 and len(parts[0]) > 1:
            parts = [[each] for each in parts[0]]
        if len(parts) == 1:
            lines.append(f"L {(position := next(positions))} {parts[0][0][0]}")
        else:
            left, position = write(parts[: len(parts) // 2]), next(positions)
            lines.append(f"I {position} {left} {write(parts[len(parts) // 2 :])}")
        if parts[0][0][1] == parts[-1][0][1]:
            owners[position] = parts[0][0][1]
        return position

    write([[(bit, variable) for bit in own] for variable, own in bits.items()])
    with tempfile.TemporaryDirectory() as folder:  # PySDD takes a tree only as a file.
        (path := Path(folder) / "vtree").write_text("\n".join([f"vtree {len(lines)}", *lines, ""]))
        return SddManager.from_vtree(Vtree.from_file(bytes(path))), owners


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_RULES")
