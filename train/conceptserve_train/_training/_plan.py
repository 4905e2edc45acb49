"""Settles every open setting of a run, and builds its network and samples."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

from lightning import seed_everything
from torch import nn

from conceptserve_runtime._common import InvalidInputError, read_file
from conceptserve_train._backbones import ImageBackbone, TableBackbone
from conceptserve_train._config import DEFAULT_BACKBONE, TrainConfig
from conceptserve_train._data import Samples
from conceptserve_train._families import family_options
from conceptserve_train._runs import Network, RunRecord, build_backbone, build_network
from ._preprocessing import choose_preprocessing
from ._source import Data, Source

# Without it, cached features fit the training concepts perfectly, and MixCEM's residuals idle.
_FROZEN_FEATURE_DROPOUT = 0.4


@dataclass(frozen=True)
class Plan:
    """An untrained network with its data."""

    record: RunRecord
    network: Network
    source: Source
    train: Samples
    val: Samples


def plan_run(
    data: Data, config: TrainConfig, own_backbone: nn.Module | None, begun: RunRecord | None = None
) -> Plan:
    """Raises for any setting or label that is wrong, before a minute of training is spent.

    A run that was `begun` in format 1 goes on under the rules that it was begun with.
    """
    old = begun if begun and not begun.digests else None
    options = family_options(config.family, config.options).model_dump(mode="json")
    dropout = config.feature_dropout
    if dropout is None:
        dropout = _FROZEN_FEATURE_DROPOUT if config.freeze_backbone else 0.0
    config = config.model_copy(update={"options": options, "feature_dropout": dropout})
    if Path(config.backbone).is_file():
        update = {"backbone": DEFAULT_BACKBONE, "weights": Path(config.backbone)}
        config = config.model_copy(update=update)

    source = Source.open(data, config)
    source = source.as_read_by(old) if old else source
    features = source.feature_names
    allow_missing = bool(features) and not old
    if features and config.freeze_backbone and own_backbone is None:
        raise InvalidInputError(
            "A table's MLP starts from random weights, so it cannot be frozen.",
            reason="INVALID_SETTING",
        )
    seed_everything(config.seed, verbose=False)
    backbone = build_backbone(
        config, len(features), own_backbone, with_weights=True, allow_missing=allow_missing
    )
    preprocessing = None
    if isinstance(backbone, ImageBackbone):
        preprocessing = choose_preprocessing(config, source, backbone)
        if old:
            preprocessing = preprocessing.model_copy(update={"edition": 1, "sample_ranges": None})
    train, val = source.samples("train", preprocessing), source.samples("val", preprocessing)
    if isinstance(backbone, TableBackbone):
        backbone.fit(rows := train.stack(range(len(train))))
        allow_missing |= bool(rows.isnan().any())  # So that such data counts as changed.

    fine_tunes = not (features or config.freeze_backbone)
    epochs = config.epochs or _default_epochs(len(train) / config.batch_size, fine_tunes)
    record = RunRecord(
        config=config.model_copy(update={"epochs": epochs}),
        task=source.schema,
        preprocessing=preprocessing,
        feature_names=features,
        own_backbone=own_backbone is not None,
        data=source.folder,
        truth_digest=train.truth_digest(),
        digests={} if old else _digests(config, train, val),
        allow_missing=allow_missing,
    )
    network = build_network(config, record.task, backbone, record.blank_inputs(2))
    return Plan(record, network, source, train, val)


def _digests(config: TrainConfig, train: Samples, val: Samples) -> dict[str, str]:
    weights = config.weights if config.weights and config.weights.is_file() else None
    return {
        "training inputs": train.inputs_digest(),
        "validation inputs": val.inputs_digest(),
        "validation labels": val.truth_digest(),
        "starting weights": hashlib.sha256(read_file(weights)).hexdigest() if weights else "",
    }


def _default_epochs(steps_per_epoch: float, fine_tunes: bool) -> int:
    least_epochs, least_steps = (5, 300) if fine_tunes else (40, 1500)
    return min(max(least_epochs, math.ceil(least_steps / steps_per_epoch)), 6 * least_epochs)
