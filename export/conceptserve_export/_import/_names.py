"""The names and groups of an imported model. Names default to numbers."""

import logging
from collections.abc import Sequence

from pydantic import ValidationError

from conceptserve_runtime._bundle import Group, Schema
from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted
from ._checkpoint import Checkpoint
from ._config import ImportConfig
from ._policy import policy_sizes

_log = logging.getLogger(__name__)


def schema_of(config: ImportConfig, checkpoint: Checkpoint) -> Schema:
    """Groups keep the order of `concept_map`, which is that of a policy's scores."""
    classes = _names("class_names", config.class_names, max(config.n_tasks, 2))
    concepts = _names("concept_names", config.concept_names, config.n_concepts)
    try:
        members = _members(config, checkpoint, classes, concepts)
        for name in sorted(set(config.exclusive_groups) - members.keys()):
            raise _invalid(f"'exclusive_groups' names {quoted(name)}, which is no group")
        groups = tuple(
            Group(name=name, concepts=names, exclusive=name in config.exclusive_groups)
            for name, names in members.items()
        )
        return Schema(classes=classes, concepts=concepts, groups=groups)
    except ValidationError as error:
        raise _invalid(describe_invalid(error)) from None


def feature_names_of(config: ImportConfig, features: int) -> tuple[str, ...]:
    """Empty for images."""
    if features and config.n_features not in (None, features):
        raise _invalid("'n_features' differs from the backbone's 'in_features'")
    return _names("feature_names", config.feature_names, features)


def _names(key: str, given: tuple[str, ...] | None, count: int) -> tuple[str, ...]:
    if given is None:
        return tuple(map(str, range(count)))
    if len(given) != count:
        raise _invalid(f"{key!r} has {len(given)} names, and the model needs {count}")
    if len(set(given) - {""}) != count:
        raise _invalid(f"{key!r} has an empty name, or one name twice")
    return given


def _members(
    config: ImportConfig, checkpoint: Checkpoint, classes: Sequence[str], concepts: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    if config.has_policy and not (config.concept_map and config.use_concept_groups):
        scores = policy_sizes(checkpoint)[-1]
        if scores != len(concepts):
            raise _invalid(
                f"the policy scores {scores} groups, and a checkpoint does not record them. "
                "State them in 'concept_map', with 'use_concept_groups' true"
            )
        if config.concept_map:
            _log.warning("The policy scores single concepts, so 'concept_map' is not used.")
        return {name: (name,) for name in concepts}
    if not config.concept_map:
        return {g.name: g.concepts for g in Schema.from_names(classes, concepts).groups}

    by_reference: dict[int | str, str] = {name: name for name in concepts}
    by_reference.update(enumerate(concepts))
    members = {}
    for group, references in config.concept_map.items():
        for reference in references:
            if reference not in by_reference:
                raise _invalid(
                    f"in 'concept_map', {quoted(group)} has {quoted(reference)}, which is neither "
                    f"a concept's name nor a position from 0 to {len(concepts) - 1}"
                )
        members[group] = tuple(by_reference[reference] for reference in references)
    grouped = [name for names in members.values() for name in names]
    if len(set(grouped)) < len(grouped):
        raise _invalid("'concept_map' lists a concept twice")
    if config.has_policy and grouped != sorted(grouped, key=list(concepts).index):
        _log.warning(
            "'concept_map' does not follow the concepts' order. The policy's scores are taken in "
            "its order, so check that no tool has sorted its keys since training."
        )
    alone = {name: (name,) for name in concepts if name not in grouped}
    for name in sorted(alone.keys() & members.keys()):
        raise _invalid(f"'concept_map' leaves out {quoted(name)}, and a group has its name")
    return members | alone


def _invalid(problem: str) -> InvalidInputError:
    return InvalidInputError(f"The config cannot be used: {problem}.", reason="INVALID_CONFIG")
