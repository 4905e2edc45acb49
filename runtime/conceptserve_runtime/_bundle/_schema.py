"""What a model talks about: its classes, its concepts, and the groups they are asked about in."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from conceptserve_runtime._common import Flags, Floats
from ._measures import Measure

GROUP_SEPARATOR = "::"
#: How the name of a concept starts that a model found for itself.
DISCOVERED = "discovered_"

TaskName = Literal["class", "grade", "multi-label", "number"]
Origin = Literal["phrase", "discovery", "rules"]


class Group(BaseModel):
    """Concepts that an expert is asked about together. If `exclusive`, exactly one is present."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    concepts: tuple[str, ...]
    exclusive: bool = False


class Schema(BaseModel):
    """A model's `classes`, `concepts` and `groups`. Every concept is in exactly one group.

    Attributes:
        task: What the label is. The classes of a "grade" rise. Those of a "number" are the points
            of its distribution.
        measured: The concepts that are numbers, each with its `unit`, its `lowest` and `highest`
            value in training, and the `min` and `max` that a correction may have.
        origins: The concepts that were learned with no labels: from a "phrase", by "discovery", or
            through "rules".
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    groups: tuple[Group, ...]
    task: TaskName = "class"
    measured: dict[str, Measure] = Field(default_factory=dict)
    origins: dict[str, Origin] = Field(default_factory=dict)

    @classmethod
    def from_names(
        cls,
        classes: Iterable[str],
        concepts: Iterable[str],
        exclusive: Iterable[str] = (),
        *,
        task: TaskName = "class",
    ) -> "Schema":
        """Makes a schema in which the concepts named `group::member` form groups.

        Args:
            classes: The classes, in the model's order.
            concepts: The concepts, in the model's order.
            exclusive: The groups of which exactly one member is present.
            task: What the label is.

        Returns:
            The schema.

        Raises:
            ValueError: A name is empty, repeated or unknown, or there are too few.
        """
        concepts, exclusive = tuple(concepts), set(exclusive)
        members: dict[str, list[str]] = {}
        for concept in concepts:
            members.setdefault(concept.partition(GROUP_SEPARATOR)[0], []).append(concept)
        if unknown := exclusive - members.keys():
            raise ValueError(f"no concept belongs to the exclusive group {min(unknown)!r}")
        groups = tuple(
            Group(name=name, concepts=tuple(names), exclusive=name in exclusive)
            for name, names in members.items()
        )
        return Schema(classes=tuple(classes), concepts=concepts, groups=groups, task=task)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if len(self.classes) < 2:
            raise ValueError("a task needs two or more classes")
        if not self.concepts:
            raise ValueError("a concept model needs at least one concept")
        _require_distinct("class", self.classes)
        _require_distinct("concept", self.concepts)
        _require_distinct("group", [group.name for group in self.groups])
        grouped = [concept for group in self.groups for concept in group.concepts]
        if sorted(grouped) != sorted(self.concepts) or not all(g.concepts for g in self.groups):
            raise ValueError("every concept must be in exactly one group, and no group empty")
        if not self.origins.keys() <= set(self.concepts):
            raise ValueError("`origins` names a concept that the model does not have")
        return self

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        alone = {group.name for group in self.groups if group.concepts == (group.name,)}
        if not self.measured.keys() <= alone:
            raise ValueError("a measured concept must be alone in a group of its own name")
        if self.task == "number":
            points = [-np.inf, *map(float, self.classes), np.inf]
            if not all(low < high for low, high in pairwise(points)):
                raise ValueError("the classes of a number must be finite numbers that rise")
        return self

    def __hash__(self) -> int:
        return hash((self.classes, self.concepts, self.groups))

    @cached_property
    def concept_index(self) -> dict[str, int]:
        """Each concept's column in the graphs."""
        return {name: index for index, name in enumerate(self.concepts)}

    @cached_property
    def group_index(self) -> dict[str, int]:
        """Each group's position in `groups`."""
        return {group.name: index for index, group in enumerate(self.groups)}

    @cached_property
    def group_columns(self) -> tuple[tuple[int, ...], ...]:
        """The concept columns of each group."""
        return tuple(tuple(self.concept_index[c] for c in group.concepts) for group in self.groups)

    @cached_property
    def group_of(self) -> tuple[int, ...]:
        """The group of each concept column."""
        owners = {c: group for group, columns in enumerate(self.group_columns) for c in columns}
        return tuple(owners[column] for column in range(len(self.concepts)))

    @cached_property
    def _exclusive_group_of(self) -> dict[int, int]:
        """`group_of`, for the columns of exclusive groups."""
        return {c: group for c, group in enumerate(self.group_of) if self.groups[group].exclusive}

    @cached_property
    def _discovered(self) -> tuple[str, ...]:
        """The concepts that the model found. TabCBM's have no origin, so they go by their names."""
        named_so = (name for name in self.concepts if re.fullmatch(rf"{DISCOVERED}\d+", name))
        return tuple(name for name in named_so if self.origins.get(name) != "phrase")

    @cached_property
    def _unsupervised(self) -> frozenset[str]:
        """The concepts that need no column."""
        return frozenset([*self.origins, *self._discovered])

    def _plain(self) -> "Schema":
        """The schema alone, without the fields of a subclass."""
        return Schema(**{name: getattr(self, name) for name in Schema.model_fields})

    @cached_property
    def _measures(self) -> dict[int, Measure]:
        """The scale of each measured concept's column."""
        return {self.concept_index[name]: measure for name, measure in self.measured.items()}

    def _is_measured(self) -> Flags:
        """Returns [K]: which concepts are measured."""
        return np.array([name in self.measured for name in self.concepts])

    def levels(self, amounts: Floats) -> Floats:
        """Converts concepts [..., K] to what the graphs hold: a measured one from 0 to 1."""
        levels = amounts.copy() if self.measured else amounts
        for column, measure in self._measures.items():
            levels[..., column] = measure.level(amounts[..., column])
        return levels

    def amounts(self, levels: Floats) -> Floats:
        """Undoes `levels`, which gives each measured concept in its own unit."""
        amounts = levels.copy() if self.measured else levels
        for column, measure in self._measures.items():
            amounts[..., column] = measure.amount(levels[..., column])
        return amounts

    def membership(self) -> Floats:
        """Returns a [groups, concepts] array, which is 1 where the concept is in the group."""
        return np.eye(len(self.groups), dtype=np.float32)[:, list(self.group_of)]


def _require_distinct(kind: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if not name.strip():
            raise ValueError(f"a {kind} has an empty name")
        if count > 1:
            raise ValueError(f"the {kind} {name!r} is named twice")
