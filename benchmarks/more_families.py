"""What the linked, rule-based and sparse families give beside a label.

    python -m benchmarks.more_families DATA_ROOT [--models reports/paper]

It measures the first seed's bundles that `benchmarks.paper` left in that folder.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.paper_recipes import LINKED, WITH_RULES, experiment
from conceptserve_evaluate._answers._answering import head_outputs
from conceptserve_evaluate._measures._curve import random_turns
from conceptserve_runtime._bundle import read_manifest
from conceptserve_runtime._decision._batch import CorrectedBatch
from conceptserve_runtime._decision._guard import Mode
from conceptserve_runtime._decision._readout import rule_that_holds
from conceptserve_studies._compare._measuring import CachedEncoder


def after_a_quarter(encoder: CachedEncoder, bundle: Path) -> str:
    """The accuracy of the uncorrected concepts and of the label, before and after."""
    model = encoder.load(bundle)
    data, schema = encoder.encode(model, encoder.eval_set(model, "test")), model.engine.manifest
    turns = random_turns(len(data.labels), len(schema.groups), 0)[:, schema.group_of]
    corrected, cells = turns < len(schema.groups) / 4, []
    for stated in (np.full_like(data.concepts, np.nan), np.where(corrected, data.concepts, np.nan)):
        concepts, logits = head_outputs(
            model.engine, data.encodings, stated, ["concepts", "logits"]
        )
        right = ((concepts > 0.5) == data.concepts)[~corrected].mean()
        cells += [
            f"{100 * right:.1f}",
            f"{100 * np.mean(logits.argmax(axis=1) == data.labels):.1f}",
        ]
    return " | ".join(cells)


def rule_record(encoder: CachedEncoder, bundle: Path) -> str:
    """The size of the book, how many replies have a rule, and how long those are."""
    model = encoder.load(bundle)
    data, engine = encoder.encode(model, encoder.eval_set(model, "test")), model.engine
    nothing = np.zeros_like(data.concepts)
    answers = engine.answer(CorrectedBatch(data.encodings, nothing, nothing), Mode.AS_TRAINED)
    assert answers.rule_literals is not None
    own = answers.rule_literals[np.arange(len(nothing)), answers.class_probs.argmax(axis=1)]
    rules = (
        rule_that_holds(*row, engine.manifest.concepts)
        for row in zip(own, answers.concept_probs, strict=True)
    )
    lengths = [len(rule) for rule in rules if rule]
    return f"{len(engine.manifest.rules)} | {len(lengths) / len(own):.0%} | {np.mean(lengths):.1f}"


def sparsity(bundle: Path) -> str:
    manifest = read_manifest(bundle)
    counts = [len(weights) for weights in manifest.label_weights.values()]
    return f"{np.mean(counts or len(manifest.concepts)):.1f} of {len(manifest.concepts)}"


def correction_cost(encoder: CachedEncoder, bundle: Path) -> str:
    """One guarded correction, as a share of one pass of the encoder, in CPU time."""
    engine = encoder.load(bundle).engine
    size = engine.manifest.preprocessing
    assert size
    prepared = [engine.prepare(np.zeros((size.height, size.width, 3), np.uint8))]
    corrections, seconds = {engine.manifest.concepts[0]: True}, np.zeros(2)
    for _ in range(10):
        started = time.process_time()
        (encoded,) = engine.encode(prepared)
        middle = time.process_time()
        engine.decide([engine.review(encoded, corrections)])
        seconds += middle - started, time.process_time() - middle
    return f"{seconds[1] / seconds[0]:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--models", type=Path, default=Path("reports/paper"))
    arguments = parser.parse_args()

    for task in ("wbcatt", "cub-incomplete"):
        setup = experiment(task, "frozen", arguments.data_root)
        encoder = CachedEncoder(setup.data, setup.limit)
        print(f"\n{task}\n")
        for name in setup.families:
            bundle = arguments.models / task / "bundles" / f"{name}-0"
            print(f"{name}: a correction costs {correction_cost(encoder, bundle)} of the encoder")
            if name in WITH_RULES:
                print(f"  rules | replies with one | literals: {rule_record(encoder, bundle)}")
            elif name in ("cbm", *LINKED):
                print(f"  concepts | label, before and after: {after_a_quarter(encoder, bundle)}")
            elif name == "pcbm":
                print(f"  weights of a class that are not zero: {sparsity(bundle)}")


if __name__ == "__main__":
    main()
