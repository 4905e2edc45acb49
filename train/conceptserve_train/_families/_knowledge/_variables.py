"""The things that take one of several values: an exclusive group, or a concept on its own."""

from typing import NamedTuple

from conceptserve_runtime._bundle import Schema


class Variable(NamedTuple):
    """A variable's `name`, and the `columns` of its concepts.

    Its `states` count in a row of 2 K probabilities: that each concept is present, and then that
    each is absent.
    """

    name: str
    columns: tuple[int, ...]
    states: tuple[int, ...]


def variables_of(schema: Schema) -> list[Variable]:
    """Lists the variables. Each member of a group that is not exclusive is one."""
    variables, concepts = [], len(schema.concepts)
    for group, columns in zip(schema.groups, schema.group_columns, strict=True):
        if group.exclusive:
            variables.append(Variable(group.name, columns, columns))
        else:
            variables += [Variable(schema.concepts[c], (c,), (c, concepts + c)) for c in columns]
    return variables
