"""Prepares a run: opens its data, settles every open setting, and builds its network."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lightning import seed_everything
from torch import nn

from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._common import InvalidInputError, read_file
from conceptserve_runtime._inputs import ImageInput, InputKind, RowInput, WithRow
from conceptserve_train import _data
from conceptserve_train._backbones import load_weights
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples
from conceptserve_train._families import EARLIER_OPTIONS, Logic, family_options, require_support
from conceptserve_train._recipes import Recipe, parts_of, recipe_for
from conceptserve_train._runs import (
    WEIGHTS_FILE,
    Network,
    Run,
    RunRecord,
    blank_example,
    build_network,
    load_run,
)
from ._concept_source import for_input, with_concept_source
from ._continuing import continued_config, load_teacher, student_config, uncalibrate
from ._distillation import take_over_head
from ._knowledge import warn_of_rules, with_knowledge
from ._source import Data, TrainingData

# The least epochs, and the least steps.
_FINE_TUNING, _STUDENT, _FROM_SCRATCH = (5, 300), (12, 900), (40, 1500)


@dataclass(frozen=True)
class RunSetup:
    """An untrained network with its data."""

    record: RunRecord
    network: Network
    source: TrainingData
    recipe: Recipe
    input: InputKind
    train: Samples
    val: Samples
    teacher: Run | None = None


def set_up_run(
    data: Data, config: TrainConfig, own_backbone: nn.Module | None, begun: RunRecord | None = None
) -> RunSetup:
    """Sets a run up, raising for any wrong setting or label before time is spent on training.

    A run that was `begun` in format 1 goes on under the rules that it was begun with.
    """
    old = begun if begun and not begun.digests else None
    start = load_run(config.start_from, backbone=own_backbone) if config.start_from else None
    config = continued_config(config, start) if start else config
    teacher = load_teacher(config.teacher) if config.teacher else None
    config = student_config(config, teacher) if teacher else config
    config = with_concept_source(config, own_backbone=own_backbone is not None)
    given = config.options
    if begun and begun.config.family == config.family:
        kept = EARLIER_OPTIONS.get(config.family, ())
        given = {name: begun.config.options[name] for name in kept} | given
    options = family_options(config.family, given).model_dump(mode="json")
    config = config.model_copy(update={"options": options})
    if Path(config.backbone).is_file():
        update = {"backbone": ImageInput.default_backbone, "weights": Path(config.backbone)}
        config = config.model_copy(update=update)

    earlier = start or teacher
    start_record = earlier._record if earlier else None
    stable_splits = _draws_stable_splits(data, begun or start_record)
    source = TrainingData.open(data, config, start_record, stable_splits=stable_splits)
    source = source.as_read_by(old) if old else source
    features = source.feature_names
    config = for_input(config, source.input, has_row=bool(features))
    allow_missing = start_record.allow_missing if start_record else bool(features) and not old
    ranges = start_record.ranges if start_record else {}
    if config.ranges:
        ranges = _data.read_ranges(
            config.ranges, [*features, *source.schema.measured], config.encoding
        )
    recipe = recipe_for(source.input, RowInput(features, allow_missing=allow_missing), own_backbone)
    config = recipe.settle(config)
    if parts_of(config) > 1 and source.input and (features or own_backbone is None):
        raise InvalidInputError(
            "The option `parts` needs a table, or a backbone of your own that gives each part's "
            "features in turn.",
            reason="INVALID_SETTING",
        )
    require_support(config.family, source.schema)
    config = with_knowledge(config, source.schema, start_record)
    seed_everything(config.seed, verbose=False)
    if start:
        kind = start._input
        backbone = recipe.rebuild(config, kind, start._record.architecture)
    else:
        kind, backbone = recipe.start(config, source.data)
    if teacher:
        backbone = recipe.for_student(kind, backbone, teacher._network.width)
    kind = _as_begun(kind, begun) if begun else kind
    train, val = source.samples("train", kind), source.samples("val", kind)
    if not start:  # Its scales are among the weights that are loaded below.
        recipe.fit(backbone, train)
    if features:
        _data.warn_of_rows_outside(ranges, features, rows := train.features())
        allow_missing |= bool(np.isnan(rows).any())  # So that such data counts as changed.

    fine_tunes = recipe.fine_tunes and not config.freeze_backbone
    schedule = _STUDENT if teacher else _FINE_TUNING if fine_tunes else _FROM_SCRATCH
    # A run that was begun without growing pictures goes on without.
    grows = config.early_image_size or not begun or begun.config.early_image_size
    settled = {
        "epochs": config.epochs or _default_epochs(len(train) / config.batch_size, *schedule),
        "early_image_size": recipe.early_image_size(config, kind, backbone, len(train))
        if grows
        else None,
        "backbone_learning_rate": config.backbone_learning_rate
        or recipe.backbone_rate(config, backbone),
    }
    record = RunRecord(
        config=config.model_copy(update=settled),
        task=source.schema,
        **kind.fields | {"allow_missing": allow_missing},
        captioner=start._record.captioner if start else source.captioner,
        architecture=start._record.architecture if start else recipe.architecture(backbone),
        files={name: hashlib.sha256(content).hexdigest() for name, content in kind.files.items()},
        own_backbone=own_backbone is not None,
        data=source.folder,
        truth_digest=train.truth_digest(),
        digests={} if old else _digests(config, source, train, val, start, teacher),
        ranges=ranges,
        more_data=tuple(source.more),
        stable_splits=stable_splits,
    )
    network = build_network(config, record.task, backbone, blank_example(kind))
    if isinstance(network.family, Logic):
        warn_of_rules(network.family, record.task, train)
    if start:
        load_weights(network, start._network.state_dict(), str(start.path))
        uncalibrate(network.family)
    if teacher:
        take_over_head(network, teacher)
    return RunSetup(record, network, source, recipe, kind, train, val, teacher)


def _as_begun(kind: InputKind, begun: RunRecord) -> InputKind:
    """Prepares pictures as the release did that began the run."""
    size: Preprocessing | None = kind.fields.get("preprocessing")
    if not (size and begun.preprocessing):
        return kind
    rules: dict[str, object] = {"resizer": begun.preprocessing.resizer}
    if not begun.digests:
        rules |= {"edition": 1, "sample_ranges": None}
    pictures = ImageInput(size.model_copy(update=rules))
    return WithRow(pictures, row) if isinstance(row := kind.parts[-1], RowInput) else pictures


def _draws_stable_splits(data: Data, earlier: RunRecord | None) -> bool:
    """A model keeps the draw that it began with, or it would be tested on rows that it has seen."""
    # If Datasets came from a folder, `read_data` drew them, by default with the exact draw.
    return earlier.stable_splits if earlier else not isinstance(data, Datasets)


def _digests(
    config: TrainConfig,
    source: TrainingData,
    train: Samples,
    val: Samples,
    start: Run | None,
    teacher: Run | None,
) -> dict[str, str]:
    weights = config.weights if config.weights and config.weights.is_file() else None
    weights = start.path / WEIGHTS_FILE if start else weights
    phrases = repr((source.phrases, source.schema.classes)).encode()
    taught = (
        {"weights of the teacher": _file_digest(teacher.path / WEIGHTS_FILE)} if teacher else {}
    )
    return taught | {
        "training inputs": train.inputs_digest(),
        "validation inputs": val.inputs_digest(),
        "validation labels": val.truth_digest(),
        "starting weights": _file_digest(weights) if weights else "",
        **({"phrases": hashlib.sha256(phrases).hexdigest()} if source.phrases else {}),
    }


def _file_digest(path: Path) -> str:
    return hashlib.sha256(read_file(path)).hexdigest()


def _default_epochs(steps_per_epoch: float, least_epochs: int, least_steps: int) -> int:
    return min(max(least_epochs, math.ceil(least_steps / steps_per_epoch)), 6 * least_epochs)
