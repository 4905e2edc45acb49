"""Lists the ways in which an expression can be true, with nothing but the standard library."""

from collections.abc import Iterator, Mapping
from itertools import count

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError
from ._expressions import Expression

_MOST_STEPS = 200_000
# A linked list of the expressions that are still to be given a truth value.
_Goals = tuple[Expression, bool, "_Goals"] | None


def cases(
    expression: Expression, schema: Schema, where: str, given: Mapping[str, bool] | None = None
) -> Iterator[dict[str, bool]]:
    """Yields the conjunctions that make the expression true. Each includes `given`.

    None of them has two members of an exclusive group, or rules out all of its members.
    """
    start = dict(given or {})
    branches: list[tuple[_Goals, dict[str, bool]]] = [((expression, True, None), start)]
    if not all(_is_possible(start, name, schema) for name in start):
        return
    for step in count():
        if not branches:
            return
        if step > _MOST_STEPS:
            raise InvalidInputError(
                f"{where}: it has too many cases to go through. Write it in shorter parts.",
                reason="RULES_TOO_LARGE",
            )
        goals, case = branches.pop()
        if goals is None:
            yield case
            continue
        goal, truth, rest = goals
        if isinstance(goal, str):
            longer = {**case, goal: truth}
            if case.get(goal, truth) == truth and _is_possible(longer, goal, schema):
                branches.append((rest, longer))
        elif goal.operator == "not":
            branches.append(((goal.operands[0], not truth, rest), case))
        elif (goal.operator == "and") == truth:
            for operand in reversed(goal.operands):
                rest = (operand, truth, rest)
            branches.append((rest, case))
        else:
            branches += [((operand, truth, rest), case) for operand in reversed(goal.operands)]


def described(case: Mapping[str, bool]) -> str:
    """Writes a conjunction as a rules file does."""
    return " and ".join(name if truth else f"not {name}" for name, truth in case.items())


def _is_possible(case: Mapping[str, bool], name: str, schema: Schema) -> bool:
    group = schema.groups[schema.group_of[schema.concept_index[name]]]
    if not group.exclusive:
        return True
    truths = [case.get(member) for member in group.concepts]
    return truths.count(True) < 2 and truths.count(False) < len(truths)
