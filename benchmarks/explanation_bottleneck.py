"""The Explanation Bottleneck on six of CUB's species, against a model that sees the pictures.

    python -m benchmarks.explanation_bottleneck CUB [--work FOLDER] [--seeds 3] [--develop]

The sentences are the captioner's own, or those after `--tune`. `--develop` takes the validation
split: only that may guide a change.
"""

import argparse
import csv
import re
import time
from itertools import compress
from pathlib import Path

import numpy as np

from conceptserve_dataio import LabelledData, read_data
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_export._bundling import export_run
from conceptserve_runtime import ConceptModel
from conceptserve_studies._label import caption_folder
from conceptserve_train import TrainConfig, train

CAPTIONER = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Describe the appearance of the bird."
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


def true_colours(cub: Path) -> dict[str, set[str]]:
    """The colours that each species has on any part. CUB's concepts know seven."""
    data = read_data(cub)
    colours = [name.partition("_color::")[2] for name in data.schema.concepts]
    return {
        species: {*compress(colours, data.concepts[data.labels == label][0])} - {""}
        for label, species in enumerate(data.schema.classes)
    }


def share_of_true_colours(texts: LabelledData, truth: dict[str, set[str]]) -> float:
    """Of the colours that the sentences name, the share that the bird's species has."""
    known, named = set.union(*truth.values()), []
    for text, label in zip(texts.texts, texts.labels, strict=True):
        words = {*re.findall(r"\w+", text.lower().replace("gray", "grey"))}
        named += [colour in truth[texts.schema.classes[label]] for colour in words & known]
    return float(np.mean(named))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cub", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/sentences"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    work, split = options.work, "val" if options.develop else "test"
    pictures, truth = few_species(options.cub, work / "pictures"), true_colours(options.cub)

    for data in (work / "tuned", work / "sentences", pictures):
        if not data.exists():
            caption_folder(pictures, data, CAPTIONER, PROMPT, tune=data.name == "tuned")
        accuracies, tested = [], read_data(data).split(split)
        for seed in range(options.seeds):
            config = TrainConfig(freeze_backbone=True, seed=seed)
            run = train(data, work / "runs" / f"{data.name}-{seed}", config)
            bundle = export_run(run, work / "bundles" / run.path.name, data.name, "fp32", None).path
            accuracies.append(evaluate(bundle, data, split=split).task_accuracy)
        print(f"{data.name}: {np.mean(accuracies):.1%} of {len(tested)}", np.round(accuracies, 3))
        if tested.texts:
            print(f"  {share_of_true_colours(tested, truth):.1%} of the named colours are true.")

    model = ConceptModel(export(work / "runs" / "tuned-0", work / "birds").path)
    texts, photos = (read_data(each).split(split) for each in (work / "tuned", pictures))
    rows, started = np.random.default_rng(0).permutation(len(photos))[:_SERVED], time.perf_counter()
    answers = [model.predict(photos.images[row]) for row in rows]
    seconds = (time.perf_counter() - started) / len(rows)
    same = sum(each.sentence == texts.texts[row] for each, row in zip(answers, rows, strict=True))
    print(f"The bundle writes {same} of {len(rows)} sentences as PyTorch did, in {seconds:.1f} s.")


if __name__ == "__main__":
    main()
