"""Fits a model to phrases: scores them on the pictures, chooses some, and tries random words."""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import cache
from statistics import median_low
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from conceptserve_runtime._bundle import Preprocessing, Schema
from conceptserve_runtime._common import quoted
from conceptserve_runtime._inputs import ImageInput
from conceptserve_train._backbones import VisionLanguageModel
from conceptserve_train._data import cached, embed_cached, weights_digest
from conceptserve_train._families import Batch, Fitted, ProjectingFamily, ScoredPhrases
from ._figures import concept_aucs, mean_of, uncorrected_accuracy
from ._network import Trained, frozen_features
from ._setup import RunSetup

_log = logging.getLogger(__name__)
# Enough for a quantile of their scores.
_LEAST_RANDOM = 50


@torch.no_grad()
def fit_to_phrases(setup: RunSetup, device: torch.device) -> Trained:
    """Returns the network with the phrases that it kept, and how it compares with random words."""
    config, schema, template = setup.record.config, setup.record.task, setup.network.family
    assert isinstance(template, ProjectingFamily)
    phrases, random = _scored(setup, device)
    fitted = frozen_features(setup, device)
    directions = template.directions(phrases, fitted)
    projected = fitted.val.h @ directions.T
    dropped = template.leave_out(phrases, random, projected, fitted, template.options)
    dropped = _reported(schema, dropped)
    kept = [at for at in range(len(schema.concepts)) if at not in dropped]

    names = [schema.concepts[at] for at in kept]
    origins = {"origins": {name: schema.origins[name] for name in names}}
    schema = Schema.from_names(schema.classes, names).model_copy(update=origins)
    train, val = (
        batch._replace(concepts=batch.concepts[:, kept], known=batch.known[:, kept])
        for batch in (fitted.train(), fitted.val)
    )
    fitted = Fitted(lambda: train, val, fitted.objective)

    def model(scored: ScoredPhrases, vectors: Tensor) -> ProjectingFamily:
        torch.manual_seed(config.seed)
        family = type(template)(schema, setup.network.width, template.options)
        family.eval().fit_phrases(scored, vectors, fitted)
        return family

    phrases = phrases.take(kept)
    random = replace(random.take(list(range(len(kept)))), owners=phrases.owners)
    setup.network.family = family = model(phrases, directions[kept])
    _log.info("Fitting the same model to random words.")
    control = model(random, template.directions(random, fitted))

    # No label was trained on, so those of both splits can check the concepts.
    labelled = Batch(*map(torch.cat, zip(train, val, strict=True)))
    report: dict[str, Any] = {
        "random": "words",
        "accuracy": uncorrected_accuracy(family, val),
        "random_accuracy": uncorrected_accuracy(control, val),
        "concept_aucs": dict(zip(names, concept_aucs(family, labelled), strict=True)),
        "random_concept_auc": mean_of(concept_aucs(control, labelled)),
        "phrases": {names[to]: setup.source.phrases[at].text for to, at in enumerate(kept)},
        "dropped": {setup.record.task.concepts[at]: why for at, why in dropped.items()},
    }
    return Trained([], fitted, schema, report)


def _scored(setup: RunSetup, device: torch.device) -> tuple[ScoredPhrases, ScoredPhrases]:
    """Scores the user's phrases, and as many random ones of the same length."""
    config, phrases = setup.record.config, setup.source.phrases
    model = VisionLanguageModel(config.vision_language_model)
    words = median_low(len(phrase.text.split()) for phrase in phrases)
    random = model.random_phrases(max(len(phrases), _LEAST_RANDOM), words, config.seed)
    digest = weights_digest(model.net)

    def vectors_of(texts: list[str]) -> Tensor:
        return cached(repr((digest, texts)), lambda: model.embed(texts))

    @cache
    def pictures() -> list[Tensor]:
        size: Preprocessing = setup.input.fields["preprocessing"]
        tower = model.tower()
        if {size.height, size.width} != {side := int(tower.net.image_size)}:  # type: ignore[arg-type]
            size = size.stretched_to(side)
        splits = (setup.source.samples(split, ImageInput(size)) for split in ("train", "val"))
        return [embed_cached(tower, samples, device) for samples in splits]

    owners = torch.zeros(len(random), len(setup.record.task.classes))
    for at, phrase in enumerate(phrases):
        owners[at, phrase.classes] = 1

    def scored(vectors: Tensor) -> ScoredPhrases:
        scores = (functional.linear(split, vectors) for split in pictures())
        return ScoredPhrases(vectors, owners[: len(vectors)], *scores)

    # The phrases first: one that is too long must not be refused after an hour on the pictures.
    own, others = vectors_of([phrase.text for phrase in phrases]), vectors_of(random)
    return scored(own), scored(others)


def _reported(schema: Schema, dropped: dict[int, str]) -> dict[int, str]:
    """Tells which phrases are left out. If that would be all of them, none is."""
    by_reason = defaultdict(list)
    for at, why in dropped.items():
        by_reason[why].append(schema.concepts[at])
    if len(dropped) == len(schema.concepts):
        _log.warning(
            "WARNING: no phrase passes, because %s. All are kept, and none should be trusted.",
            " or ".join(by_reason),
        )
        return {}
    for why, names in by_reason.items():
        _log.warning("Left out %d phrase(s), because %s: %s.", len(names), why, quoted(names, 400))
    return dropped
