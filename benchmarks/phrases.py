"""CUB with phrases made from its concepts' names, beside a linear probe and random words.

    python -m benchmarks.phrases DATA [--work FOLDER] [--draws 3] [--develop]

No concept label is trained on. They only measure. `--develop` measures on the validation split:
only that may guide a change. The first run embeds every picture with SigLIP, an hour of one core.
It exits with 1 on a missed target.
"""

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

from conceptserve_dataio import read_data_for
from conceptserve_evaluate._measures import concept_auc
from conceptserve_train import Run, TrainConfig, train
from conceptserve_train._backbones import VisionLanguageModel
from conceptserve_train._data import embed_cached, folder_samples

SIGLIP = TrainConfig().vision_language_model
MODELS = {
    "label-free, ResNet-18": {"family": "label-free"},
    "label-free, SigLIP": {"family": "label-free", "backbone": f"hf/{SIGLIP}"},
    "labo, SigLIP": {"family": "labo"},
    "pcbm, SigLIP": {"family": "pcbm"},
}
# Random words must all be kept, or their model would have fewer concepts.
_KEEP_ALL = {"least_presence": 0, "least_similarity": -1}
_MARGIN = 0.05


def phrase_of(concept: str) -> str:
    """Turns `has_wing_color::brown` into "a bird with brown wing color"."""
    part, value = (re.sub(r"_\(.*", "", each) for each in concept.removeprefix("has_").split("::"))
    return f"a bird with {value} {part}".replace("_", " ")


def without_concepts(source: Path, folder: Path) -> list[str]:
    """Writes the table without its concept columns, and returns their names."""
    table = pd.read_csv(source / "labels.csv", dtype=str)
    table["image"] = [source.resolve() / path for path in table.image]
    folder.mkdir(parents=True, exist_ok=True)
    table.iloc[:, :3].to_csv(folder / "labels.csv", index=False)
    return list(table.columns[3:])


def features(run: Run, source: Path, split: str) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
    data, network = read_data_for(source, run._record.task).split(split), run._network
    h = network.neck(embed_cached(network.backbone, folder_samples(data, run._input)))
    return h, data.labels, data.concepts


@torch.no_grad()
def measured(run: Run, source: Path, split: str) -> list[float]:
    """The concepts kept, the accuracy, the concept AUC, and the accuracy with all corrected."""
    (h, labels, truth), family = features(run, source, split), run._network.family
    p, context = family.encode(h)
    answers = (family.head(p, context, m + 0 * p, torch.tensor(truth))["logits"] for m in (0, 1))
    plain, corrected = ((logits.argmax(dim=1).numpy() == labels).mean() for logits in answers)
    return [p.shape[1], plain, concept_auc(truth, p.numpy()), corrected]


def probe_accuracy(run: Run, source: Path, split: str) -> float:
    """That of logistic regression on the run's backbone, with its penalty chosen on validation."""
    fitted_on, val, measured_on = (features(run, source, s)[:2] for s in ("train", "val", split))
    strengths = (0.003, 0.01, 0.03, 0.1, 1)
    probes = [LogisticRegression(C=c, max_iter=500).fit(*fitted_on) for c in strengths]
    return max(probes, key=lambda probe: probe.score(*val)).score(*measured_on)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/phrases"))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    source, work, split = options.data, options.work, "val" if options.develop else "test"
    concepts, scorer = without_concepts(source, work / "data"), VisionLanguageModel(SIGLIP)

    def run_of(name: str, draw: int, texts: dict[str, str], **settings) -> Run:
        path = work / f"{re.sub('[^a-z0-9]+', '-', name.lower())}-{draw}.txt"
        path.write_text("".join(f"{concept} = {text}\n" for concept, text in texts.items()))
        config = TrainConfig(concept_texts=path, seed=draw, **settings)
        return train(work / "data", path.with_suffix(""), config)

    figures, probes, missed = defaultdict(list), {}, []
    for name, settings in MODELS.items():
        for draw in range(options.draws):
            run = run_of(name, draw, {each: phrase_of(each) for each in concepts}, **settings)
            kept = run._record.task.concepts
            words = dict(zip(kept, scorer.random_phrases(len(kept), 6, draw), strict=True))
            keeping = {"options": _KEEP_ALL} if settings["family"] == "label-free" else {}
            control = run_of(f"{name} random", draw, words, **settings, **keeping)
            figures[name].append(measured(run, source, split) + measured(control, source, split))
        if (backbone := run._record.config.backbone) not in probes:
            probes[backbone] = probe_accuracy(run, source, split)
        count, accuracy, auc, corrected, _, of_random, random_auc, _ = np.mean(
            figures[name], axis=0
        )
        low, high = np.quantile([row[1] for row in figures[name]], (0, 1))
        print(
            f"{name:<22} {count:.0f} concepts, accuracy {accuracy:.1%} ({low:.1%} to {high:.1%}), "
            f"probe {probes[backbone]:.1%}, concept AUC {auc:.3f}, all corrected {corrected:.1%}; "
            f"random words {of_random:.1%}, AUC {random_auc:.3f}",
            flush=True,
        )
        missed += [name] * bool(
            settings["family"] != "pcbm" and accuracy < probes[backbone] - _MARGIN
        )
    sys.exit(f"More than 5 points below the probe: {'; '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
