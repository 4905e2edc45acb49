"""Trains a network by epochs: end to end, or on a frozen backbone's cached features."""

import logging
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from conceptserve_train._data import Growth, Samples, embed, embed_cached, first_layers
from conceptserve_train._families import Batch, Fitted, Objective
from conceptserve_train._few_labels import ConceptDraws, clues_of, filled, scarce_concepts
from conceptserve_train._runs import blank_example
from ._distillation import DistillationLoss, teacher_features
from ._fit import fit, uses_bf16
from ._module import TrainingModule
from ._setup import RunSetup

_log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """A network that lacks only its calibration."""

    #: Each epoch's figures.
    history: list[dict[str, float]]
    fitted: Fitted
    #: Set if it kept only some of the concepts.
    schema: Schema | None = None
    #: For concepts that had no labels: what there is to judge them by.
    report: dict[str, Any] | None = None


def fit_network(
    setup: RunSetup, device: torch.device, checkpoint: Path, logger: Logger | None
) -> Trained:
    """Runs the epochs, and then the family's own last stage."""
    config, network, objective = setup.record.config, setup.network, _objective(setup)
    frozen = frozen_features(setup, device) if config.freeze_backbone else None
    estimates = _estimates(setup, device, frozen)
    train_concepts, val_concepts = estimates or (setup.train.concepts, setup.val.concepts)
    draws = ConceptDraws(setup.record.task) if estimates else nn.Identity()
    if frozen:
        train, val = setup.train.with_inputs(frozen.train().h), setup.val.with_inputs(frozen.val.h)
    else:
        reread, val = partial(setup.source.samples, "train"), setup.recipe.for_validation(setup.val)
        train = setup.recipe.for_training(
            config, setup.input, network.backbone, setup.train, reread
        )
    bf16 = not frozen and setup.recipe.takes_bf16 and uses_bf16(config, device, network.backbone)
    backbone = nn.Identity() if frozen else network.backbone
    distillation = None
    if teacher := setup.teacher:
        _log.info("Running the teacher on the training pictures.")
        h = teacher_features(teacher, setup.source.samples("train", teacher._input), device)
        train, distillation = (
            replace(train, teacher_h=h),
            DistillationLoss(teacher._network.family, h),
        )
    module = TrainingModule(
        backbone,
        network.family,
        objective,
        config,
        bf16,
        setup.recipe.of_row,
        draws,
        _growth(setup),
        distillation,
    )
    train, val = replace(train, concepts=train_concepts), replace(val, concepts=val_concepts)

    def whole_train() -> Batch:
        h = frozen.train().h if frozen else embed(network.backbone, setup.train, device)
        return Batch.of(h, draws(train_concepts), setup.train.labels)

    if not (config.start_from or teacher or checkpoint.exists()):
        network.family._begin(whole_train)
    history = fit(module, train, val, checkpoint, logger)

    # Calibration and the figures rest on true labels alone.
    val_h = frozen.val.h if frozen else embed(network.backbone, val, device)
    final_val = Batch.of(val_h, setup.val.concepts, setup.val.labels)
    fitted = Fitted(cache(whole_train), final_val, objective)
    torch.manual_seed(config.seed)
    network.eval().family.finish(fitted)
    return Trained(history, fitted)


def frozen_features(setup: RunSetup, device: torch.device) -> Fitted:
    """Runs the backbone on both splits, or reads the cache, and fits the neck."""
    network, splits = setup.network, (setup.train, setup.val)
    features = [embed_cached(network.backbone, samples, device) for samples in splits]
    if not setup.record.config.start_from:
        setup.recipe.fit_neck(network.neck, features[0])
    train, val = (
        Batch.of(network.neck(h), samples.concepts, samples.labels)
        for h, samples in zip(features, splits, strict=True)
    )
    return Fitted(lambda: train, val, _objective(setup))


def _growth(setup: RunSetup) -> Growth | None:
    config, size = setup.record.config, setup.record.preprocessing
    if not (size and config.early_image_size):
        return None
    held = first_layers(setup.network.backbone, blank_example(setup.input))
    return Growth(config.early_image_size, max(size.height, size.width), config.epochs or 1, held)


def _objective(setup: RunSetup) -> Objective:
    task, train = setup.record.task, setup.train
    return Objective(setup.record.config, train.concepts, train.labels, len(task.classes), task)


def _estimates(setup: RunSetup, device: torch.device, frozen: Fitted | None) -> list[Tensor] | None:
    """Each split's concepts with the scarce ones filled in; None if there is nothing to fill."""
    schema, splits = setup.record.task, (setup.train, setup.val)
    scarce = scarce_concepts(schema, setup.train.concepts)
    if not scarce or schema.origins or not setup.record.config.fill_concepts:
        return None
    labelled = int((~setup.train.concepts[:, scarce].isnan()).any(dim=1).sum())
    _log.info(
        "%d concept(s) have labels on only %d training rows. Estimating them for the other rows.",
        *(len(scarce), labelled),
    )

    def features(samples: Samples) -> Tensor:
        if not setup.source.input:  # Its MLP has learned nothing yet.
            return torch.from_numpy(samples.features())
        return embed_cached(setup.network.backbone, samples, device)

    seen = [frozen.train().h, frozen.val.h] if frozen else list(map(features, splits))
    clues = [clues_of(schema, s.labels, h, seen[0]) for s, h in zip(splits, seen, strict=True)]
    return filled(schema, [(each, s.concepts) for each, s in zip(clues, splits, strict=True)])
