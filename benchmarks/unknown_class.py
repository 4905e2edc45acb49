"""How well each sign of novelty finds a class that was left out of training.

python -m benchmarks.unknown_class DATA OUT [--classes Lymphocyte Monocyte Basophil]

For each class, it fine-tunes the default model on half of the training rows of the others, in OUT.
Each score is cut where it flags 3.5% of the validation pictures of the known classes.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch

from conceptserve_dataio import read_data
from conceptserve_export._guard import Novelty, ShiftScore, strangers
from conceptserve_train import Run, TrainConfig, load_run, train
from conceptserve_train._data import embed, folder_samples

SIGNS = ("distance to a class", "unsure concepts", "concepts of no class", "like a stranger")


def trained_without(name: str, data: Path, out: Path) -> Run:
    if (out / f"without-{name}/weights.safetensors").exists():
        return load_run(out / f"without-{name}")
    with (data / "labels.csv").open() as file:
        rows = [
            row | {"image": (data / row["image"]).resolve()}
            for at, row in enumerate(csv.DictReader(file))
            if row["label"] != name and row["split"] in (["val"] if at % 2 else ["val", "train"])
        ]
    (folder := out / f"data-{name}").mkdir(parents=True, exist_ok=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return train(folder, out / f"without-{name}", TrainConfig(epochs=5))


@torch.no_grad()
def shares_found(name: str, data: Path, run: Run) -> dict[str, float]:
    whole, network = read_data(data), run._network
    is_left_out = whole.labels == whole.schema.classes.index(name)
    known, unknown = (
        whole.take(np.flatnonzero(~is_left_out)),
        whole.take(np.flatnonzero(is_left_out)),
    )
    seen = known.split("train")
    parts = (
        seen.take(range(0, len(seen), 3)),
        known.split("val"),
        unknown.split("train").take(range(300)),
    )
    samples = [folder_samples(part, run._record.preprocessing) for part in parts]
    train_h, val_h, unknown_h = (embed(network.backbone, each) for each in samples)

    def energy(h: torch.Tensor) -> torch.Tensor:
        return -network.family.uncorrected_logits(network.neck(h)).logsumexp(1, keepdim=True)

    shift = ShiftScore(train_h, val_h)
    made_up = embed(network.backbone, strangers(samples[0]))
    novelty = Novelty(network, train_h, samples[0].labels, made_up, val_h, shift(val_h)[0])
    val, new = (
        torch.cat([shift(h)[0], energy(h), novelty.signs(h), novelty(h, shift(h)[0])], 1)
        for h in (val_h, unknown_h)
    )
    found = (new > val.quantile(0.965, dim=0)).float().mean(dim=0).tolist()
    return dict(
        zip(
            ("the guard's distance", "the logits' energy", *SIGNS, "novelty: all four"),
            found,
            strict=True,
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--classes", nargs="+", default=["Lymphocyte", "Monocyte", "Basophil"])
    options = parser.parse_args()

    found = [
        shares_found(name, options.data, trained_without(name, options.data, options.out))
        for name in options.classes
    ]
    print(f"{'':<24}{''.join(f'{name:>12}' for name in options.classes)}")
    for score in found[0]:
        print(f"{score:<24}{''.join(f'{each[score]:>12.0%}' for each in found)}")


if __name__ == "__main__":
    main()
