"""Imports a checkpoint of the CEM authors' code (github.com/mateoespinosa/cem) as a bundle."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from conceptserve_evaluate._answers import reader_for
from conceptserve_export._bundling import Exported, Splits, build, checked_destination, model_name
from conceptserve_export._graphs import Backbone
from conceptserve_runtime._bundle import Group, Manifest, Precision, Schema
from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted
from conceptserve_train._runs import Network
from ._checkpoint import Checkpoint, load_backbone
from ._config import ImportConfig, read_config
from ._family import fit_percentiles, load_family, policy_sizes

_log = logging.getLogger(__name__)


def import_checkpoint(
    weights: str | os.PathLike[str],
    config: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    precision: Precision = "fp32",
    data: str | os.PathLike[str] | None = None,
    name: str | None = None,
    encoding: str | None = None,
) -> Exported:
    """Writes a CBM, CEM, IntCEM or MixCEM checkpoint of the authors' code as a bundle.

    Args:
        weights: A .ckpt, .pt or safetensors file. None of its code is run.
        config: A JSON file, or its content, that states what the checkpoint does not.
        out: The folder to write the bundle to.
        precision: "fp32", "fp16", or "int8", which needs `data`.
        data: A data folder, to fit the guard and check on. Without one, the bundle has no guard
            and is checked on synthetic inputs.
        name: What callers ask for. By default the name of `out`.
        encoding: That of the tables.

    Returns:
        Where the bundle is, and how it compares with PyTorch.

    Raises:
        ConceptError: If config and tensors do not fit, or the bundle would not answer alike.
    """
    folder = checked_destination(out, precision)
    stated = read_config(config)
    if data is None:
        _refuse_what_needs_data(stated, precision)

    checkpoint = Checkpoint(Path(weights))
    schema = schema_of(stated, checkpoint)
    trunk = load_backbone(stated, checkpoint)
    family_name, family = load_family(stated, checkpoint, schema, trunk)
    checkpoint.check_unused()
    network = Network(trunk.module, family, trunk.width).eval()
    manifest = Manifest(
        **schema.model_dump(),
        name=model_name(name, folder),
        family=family_name,
        precision=precision,
        preprocessing=stated.preprocessing.for_manifest() if stated.preprocessing else None,
        feature_names=feature_names_of(stated, trunk.features),
    )

    _log.info("Importing %s as %s in %s.", weights, family_name, precision)
    splits = None if data is None else _splits(Path(data), manifest, stated, encoding)
    if splits and stated.lacks_percentiles:
        fit_percentiles(network, splits.train)
    backbone = Backbone(network.backbone, manifest, splits.train if splits else None)
    return build(network, manifest, backbone, splits, folder)


def _refuse_what_needs_data(config: ImportConfig, precision: Precision) -> None:
    if precision == "int8":
        raise InvalidInputError(
            "int8 is calibrated on training inputs. Give them with --data.", reason="DATA_MISSING"
        )
    if config.lacks_percentiles:
        raise InvalidInputError(
            "A logit CBM is corrected to percentiles of its training logits, which a checkpoint "
            "does not hold. State 'active_intervention_values' and 'inactive_intervention_values' "
            "in the config, or give the training data with --data.",
            reason="INVALID_CONFIG",
        )


def _splits(folder: Path, manifest: Manifest, config: ImportConfig, encoding: str | None) -> Splits:
    try:
        data = reader_for(manifest, encoding)(folder)
    except InvalidInputError as error:
        keys = ["class_names", "concept_names", *["feature_names"] * bool(manifest.feature_names)]
        unnamed = [key for key in keys if getattr(config, key) is None]
        if not unnamed or error.reason not in ("MISSING_COLUMN", "UNKNOWN_CLASS"):
            raise
        # Matching by position would be a guess, and a wrong one would go unnoticed.
        raise InvalidInputError(
            f"{error} Data is matched by name: list {', '.join(map(repr, unnamed))} in the config, "
            "in the order that the model was trained with.",
            reason=error.reason,
        ) from None
    return Splits.of(data, manifest.preprocessing)


def schema_of(config: ImportConfig, checkpoint: Checkpoint) -> Schema:
    """Builds the schema. Groups keep the order of `concept_map`, as a policy's scores do."""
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
    """Returns the features' names, which default to numbers; none for images."""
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
