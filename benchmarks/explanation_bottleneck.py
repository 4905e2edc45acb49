"""The Explanation Bottleneck on six of CUB's species, against a model that sees the pictures.

    python -m benchmarks.explanation_bottleneck CUB [--work FOLDER] [--seeds 3] [--develop]

An expert's edit is played by a sentence that names the species' true main colours. `--develop`
takes the validation split: only that may guide a change.
"""

import argparse
import csv
import time
from itertools import compress
from pathlib import Path

import numpy as np

from conceptserve_dataio import read_data
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_export._bundling import export_run
from conceptserve_runtime import ConceptModel
from conceptserve_studies._label import caption_folder
from conceptserve_train import TrainConfig, train

CAPTIONER = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Describe the appearance of the bird."
_MAIN_COLOURS = "has_primary_color"
_SPECIES, _SERVED = 6, 10


def few_species(cub: Path, out: Path) -> Path:
    """Writes the rows of some species, drawn at random, with the concepts that vary among them."""
    with (cub / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    drawn = np.random.default_rng(0).permutation(sorted({row["label"] for row in rows}))[:_SPECIES]
    rows = [r | {"image": str((cub / r["image"]).resolve())} for r in rows if r["label"] in drawn]
    columns = [name for name in rows[0] if len({row[name] for row in rows}) > 1]
    out.mkdir(parents=True, exist_ok=True)
    with (out / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cub", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/sentences"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    work, split = options.work, "val" if options.develop else "test"
    pictures, sentences = few_species(options.cub, work / "pictures"), work / "sentences"
    if not sentences.exists():
        caption_folder(pictures, sentences, CAPTIONER, PROMPT)
    texts, photos = (read_data(each).split(split) for each in (sentences, pictures))
    print(f"{len(texts)} {split} pictures of {', '.join(texts.schema.classes)}")

    for data in (sentences, pictures):
        accuracies = []
        for seed in range(options.seeds):
            config = TrainConfig(freeze_backbone=True, seed=seed)
            run = train(data, work / "runs" / f"{data.name}-{seed}", config)
            bundle = export_run(run, work / "bundles" / run.path.name, data.name, "fp32", None).path
            accuracies.append(evaluate(bundle, data, split=split).task_accuracy)
        print(f"From the {data.name}: {np.mean(accuracies):.1%} right", np.round(accuracies, 3))

    model = ConceptModel(export(work / "runs" / "sentences-0", work / "birds").path)
    rows = np.random.default_rng(0).permutation(len(photos))[:_SERVED]
    started = time.perf_counter()
    answers = [model.predict(photos.images[row]) for row in rows]
    seconds = (time.perf_counter() - started) / len(rows)
    same = sum(each.sentence == texts.texts[row] for each, row in zip(answers, rows, strict=True))
    print(f"The bundle writes {same} of {len(rows)} sentences as PyTorch did, in {seconds:.1f} s.")
    for label, species in enumerate(texts.schema.classes):
        true = texts.concepts[texts.labels == label][0] == 1
        present = (name.partition("::") for name in compress(texts.schema.concepts, true))
        colours = " and ".join(member for group, _, member in present if group == _MAIN_COLOURS)
        answer = model.predict(text=f"The bird is {colours} in color.")
        print(f"{species}: {answer.sentence!r} gives {answer.label}")


if __name__ == "__main__":
    main()
