"""Trains an ordinary classifier, and then finds the concepts that recover its accuracy."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor
from torch.nn import functional

from conceptserve_train._backbones import Spotter, SpottingBackbone, Standardise
from conceptserve_train._data import Samples, embed, embed_cached
from conceptserve_train._families import (
    Batch,
    Discovery,
    Fitted,
    decoder,
    find_concepts,
    fit_decoder,
)
from conceptserve_train._runs import Network
from ._figures import uncorrected_accuracy
from ._network import Trained, fit_network
from ._setup import RunSetup

_log = logging.getLogger(__name__)
# The maps of so many pictures are searched, or of as many as fit in 400 MB.
_MOST_PICTURES, _MOST_FLOATS = 2000, 100_000_000
_LEAST_LEAD = 0.03


def discover(
    setup: RunSetup, device: torch.device, checkpoint: Path, logger: Logger | None
) -> Trained:
    """Fits the network, and measures its completeness beside that of random directions."""
    config, network, family = setup.record.config, setup.network, setup.network.family
    assert isinstance(family, Discovery)
    spotting = network.backbone if isinstance(network.backbone, SpottingBackbone) else None
    main = spotting.places.main if spotting else network.backbone
    plain = Network(main, family.classifier, family.classifier.layer.in_features)
    history, fitted, *_ = fit_network(replace(setup, network=plain), device, checkpoint, logger)
    of_classifier = uncorrected_accuracy(family.classifier, fitted.val)
    extra = (0, network.width - plain.width)
    network.neck.mean = functional.pad(plain.neck.mean, extra)
    network.neck.std = functional.pad(plain.neck.std, extra, value=1)

    _log.info("Looking for %d concepts.", family.n_concepts)
    run = embed_cached if config.freeze_backbone else embed

    def through(module: torch.nn.Module, samples: Samples) -> Batch:
        return Batch.of(run(module, samples, device), samples.concepts, samples.labels)

    if spotting:
        places, spotter = spotting.places, spotting.spotter
        most = min(_MOST_PICTURES, _MOST_FLOATS // (math.prod(places.grid) * places.channels))
        cells = [through(places, split.sample(most)) for split in (setup.train, setup.val)]
    else:
        assert family.spotter is not None
        spotter = family.spotter
        cells = [batch._replace(h=batch.h[:, None]) for batch in (fitted.train(), fitted.val)]
    torch.manual_seed(config.seed)
    find_concepts(spotter, cells[0], fitted.objective, family.options)
    of_random = _random_accuracy(family, spotter.centre, *cells, fitted=fitted)

    if spotting:
        splits = (through(spotting, samples) for samples in (setup.train, setup.val))
        train, val = (batch._replace(h=network.neck(batch.h)) for batch in splits)
        fitted = Fitted(lambda: train, val, fitted.objective)
    family.eval().finish(fitted)
    accuracy, chance = uncorrected_accuracy(family, fitted.val), 1 / family.n_classes
    report: dict[str, Any] = {
        "random": "directions",
        "accuracy": accuracy,
        "random_accuracy": of_random,
        "classifier_accuracy": of_classifier,
        "completeness": completeness(accuracy, of_classifier, chance),
        "random_completeness": completeness(of_random, of_classifier, chance),
    }
    return Trained(history, fitted, report=report)


def completeness(accuracy: float, of_classifier: float, chance: float) -> float | None:
    """The share of a classifier's lead over chance that is kept; None if it has hardly any."""
    lead = of_classifier - chance
    return (accuracy - chance) / lead if lead >= _LEAST_LEAD else None


@torch.no_grad()
def _random_accuracy(
    family: Discovery, centre: Tensor, train: Batch, val: Batch, *, fitted: Fitted
) -> float:
    """A strong decoder can make any directions look complete, so it is tried on random ones."""
    spotter, scale = Spotter(len(centre), family.n_concepts), Standardise(family.n_concepts)
    spotter.centre = centre
    scale.fit(spotter(train.h))
    train, val = (batch._replace(h=scale(spotter(batch.h))) for batch in (train, val))
    net = decoder(family.n_concepts, family.options.hidden_units, family.n_classes)
    fit_decoder(net, train, val, fitted.objective)
    return family._mark(net(val.h), val.labels)
