"""Proposed counterfactuals, uncertainty and detected mistakes, on frozen WBCAtt with three seeds.

    python -m benchmarks.doubt DATA_ROOT [--out reports/doubt]

Each figure is the mean over the seeds, on 1,000 test cells. Counterfactuals go from 200 of them to
each other class.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from benchmarks.paper_recipes import experiment
from conceptserve_dataio import read_data
from conceptserve_evaluate._answers import Encoded, head_outputs
from conceptserve_export._bundling import export_run
from conceptserve_export._graphs import Backbone
from conceptserve_runtime import _decision
from conceptserve_runtime._advice import Adviser, WhatIf
from conceptserve_runtime._advice._proposals import rounded_proposal
from conceptserve_runtime._decision import Engine, Mode
from conceptserve_studies._compare._measuring import CachedEncoder
from conceptserve_train import Run, TrainConfig, train

Figures = Iterator[tuple[str, Any]]
SEEDS, LIMIT, FEW = 3, 1000, 200
UNCERTAINTY = ["concept_uncertainty", "class_uncertainty"]


def counterfactuals(engine: Engine, test: Encoded, seen: set[tuple[bool, ...]]) -> Figures:
    """Sends each whole rounded proposal through Intervene, and then asks Counterfactual twice."""
    schema, what_if = engine.manifest, WhatIf(engine)
    searching = copy(engine)
    searching.extras = engine.extras - {"counterfactuals"}
    advisers = {"Counterfactual": Adviser(engine), "search alone": Adviser(searching)}
    vectors = defaultdict(set)
    for row in range(0, LIMIT, LIMIT // FEW):
        outputs = {name: values[row].ravel() for name, values in test.encodings.items()}
        encoded = _decision.Encoded(schema.name, schema.model_id, "0", "0", outputs)
        (first,) = engine.decide([review := engine.review(encoded)])
        for target in set(range(len(schema.classes))) - {first.label_index}:
            changes, whole = rounded_proposal(what_if, engine.batch([review]), target)
            said = list(map(what_if.questions.correction, whole))
            for mode in (Mode.AS_TRAINED, Mode.GUARDED):
                (outcome,) = engine.decide([engine.review(encoded, said, mode)])
                yield f"rounded proposals: reach their class, {mode}", outcome.label_index == target
            vectors[target].add(vector := _rounded(engine, outcome.concept_probs))
            yield "rounded proposals: occur in training", vector in seen
            yield "rounded proposals: groups changed", len(changes)
            for name, adviser in advisers.items():
                found = adviser.counterfactual(encoded, [], None, schema.classes[target], None)
                yield f"{name}: found", found is not None
                if found:
                    vector = _rounded(engine, found.outcome.concept_probs)
                    yield f"{name}: proposed", bool(found.proposal)
                    yield f"{name}: corrections", len(found.corrections)
                    yield f"{name}: occur in training", vector in seen
    yield "rounded proposals: distinct ones a class", np.mean([*map(len, vectors.values())])


def _rounded(engine: Engine, concepts: np.ndarray) -> tuple[bool, ...]:
    present = concepts > 0.5
    for group, columns in zip(engine.manifest.groups, engine.manifest.group_columns, strict=True):
        if group.exclusive:
            present[[*columns]] = np.arange(len(columns)) == concepts[[*columns]].argmax()
    return tuple(present.tolist())


@torch.no_grad()
def uncertainty(engine: Engine, test: Encoded, run: Run, h: torch.Tensor) -> Figures:
    nothing = np.full_like(test.concepts, np.nan)
    of_concepts, of_class, logits = head_outputs(
        engine, test.encodings, nothing, [*UNCERTAINTY, "logits"]
    )
    is_wrong = (test.encodings["concept_probs"] > 0.5) != test.concepts
    yield "concept uncertainty: AUC", roc_auc_score(is_wrong.ravel(), of_concepts.ravel())
    is_wrong = logits.argmax(axis=1) != test.labels
    yield "class uncertainty: AUC", roc_auc_score(is_wrong, of_class)

    family: Any = run._network.family
    a = family.class_projection.weight.double()
    variances = (2 * family._gaussians(run._network.neck(h))[1]).flatten(1).double().exp()
    exact = [float(torch.logdet(a * each @ a.T)) for each in variances]
    yield "the paper's determinant: AUC", roc_auc_score(is_wrong, exact)
    yield "the paper's determinant: rank correlation with ours", spearmanr(exact, of_class)[0]


def occlusion(engine: Engine, pictures: np.ndarray) -> Figures:
    """Greys the middle half of each picture's height and width, where the cell is."""
    covered, edge = pictures.copy(), pictures.shape[1] // 4
    covered[:, edge:-edge, edge:-edge] = 128
    nothing = np.full((len(pictures), len(engine.manifest.concepts)), np.nan)
    before, after = (
        head_outputs(engine, engine.encode_array(each), nothing, UNCERTAINTY)
        for each in (pictures, covered)
    )
    for name, clear, hidden in zip(UNCERTAINTY, before, after, strict=True):
        yield f"{name.replace('_', ' ')}: rises under occlusion", np.mean(hidden > clear)


def mistakes(engine: Engine, test: Encoded) -> Figures:
    probs, scores = test.encodings[_decision.UNCORRECTED], test.encodings["mistake_score"].ravel()
    is_wrong = probs.argmax(axis=1) != test.labels
    yield "mistakes: share of the labels", is_wrong.mean()
    yield "mistakes: AUC of the memory", roc_auc_score(is_wrong, scores)
    yield "mistakes: AUC of the confidence", roc_auc_score(is_wrong, -probs.max(axis=1))
    yield "mistakes: inputs flagged", np.mean(scores > 0)
    yield "mistakes: mistakes flagged", np.mean(scores[is_wrong] > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--out", type=Path, default=Path("reports/doubt"))
    arguments = parser.parse_args()
    setup = experiment("wbcatt", "frozen", arguments.data_root)
    encoder, backbones = CachedEncoder(setup.data, LIMIT), []
    seen = set(map(tuple, (read_data(setup.data).split("train").concepts > 0.5).tolist()))

    def shared_backbone(*given: Any, **named: Any) -> Backbone:
        if not backbones:
            backbones.append(Backbone(*given, **named))
        return backbones[0]

    def measure(family: str, seed: int) -> Figures:
        own = {"options": {"samples": 4}} if family == "probcbm" else {}
        config = TrainConfig(**setup.config.model_dump() | own | {"family": family, "seed": seed})
        run = train(setup.data, arguments.out / f"runs/{family}-{seed}", config)
        if not (bundle := arguments.out / f"bundles/{family}-{seed}").exists():
            export_run(
                run, bundle, family, "fp32", None, None, shared_backbone, detect_mistakes=True
            )
        model = encoder.load(bundle)
        engine, test = model.engine, encoder.encode(model, cells := encoder.eval_set(model, "test"))
        yield from mistakes(engine, test)
        if family == "cf-cbm":
            yield from counterfactuals(engine, test, seen)
        if family == "probcbm":
            yield from uncertainty(engine, test, run, encoder.features(model, cells))
            few = cells.samples.take(range(0, LIMIT, LIMIT // FEW))
            yield from occlusion(engine, few.load_inputs(engine.input))

    for family in ("cf-cbm", "probcbm", "mixcem"):
        figures = defaultdict(list)
        for seed in range(SEEDS):
            for name, value in measure(family, seed):
                figures[name].append(value)
        for name, values in figures.items():
            print(f"{family:<9}{name:<55}{np.mean(values):>7.3f}", flush=True)


if __name__ == "__main__":
    main()
