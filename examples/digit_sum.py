"""Trains MixCEM from Python, with its own nn.Module and Dataset, and exports the demo's bundle.

    python -m examples.digit_sum [--out BUNDLE]

The task is a small version of the digit addition in the MixCEM paper's appendix H.2. A picture
shows four handwritten digits, and the label says whether they add up to more than 18. Only the
first three are concepts, so the model has to carry the fourth in its residuals.

The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository (CC BY 4.0).
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import Dataset

from conceptserve_export import export
from conceptserve_runtime import Schema
from conceptserve_train import Datasets, TrainConfig, train

BUILT_IN_BUNDLE = Path(__file__).parents[1] / "cli" / "conceptserve_cli" / "_demo" / "digit_sum"

DIGITS = 4
NAMED_DIGITS = ("first", "second", "third")
# Half of the largest sum, which balances the classes.
THRESHOLD = 18
SCHEMA = Schema.from_names(
    classes=["18 or less", "over 18"],
    concepts=[f"{place}::{digit}" for place in NAMED_DIGITS for digit in range(10)],
    exclusive=NAMED_DIGITS,
)
# By a digit's position in the data set, modulo 5. `conceptserve demo` shows those at 0.
FOLDS = {"val": [1], "train": [2, 3, 4]}


class DigitSums(Dataset[tuple[Tensor, Tensor, int]]):
    """Random rows of digits, drawn from the handwriting of one split only."""

    def __init__(self, split: str, size: int) -> None:
        images, values = load_digits(return_X_y=True)
        in_split = np.isin(np.arange(len(values)) % 5, FOLDS[split])
        self.images = torch.tensor(images[in_split] / 16, dtype=torch.float32).reshape(-1, 8, 8)
        self.values = torch.tensor(values[in_split])
        generator = torch.Generator().manual_seed(0)
        self.rows = torch.randint(len(self.values), (size, DIGITS), generator=generator)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, int]:
        """An 8 by 32 picture in [0, 1], its concepts in the schema's order, and its label."""
        row = self.rows[index]
        picture = torch.hstack(self.images[row].unbind())
        concepts = nn.functional.one_hot(self.values[row[: len(NAMED_DIGITS)]], 10).flatten()
        return picture, concepts, int(self.values[row].sum() > THRESHOLD)


class DigitReader(nn.Module):
    """Reads every digit with the same weights: [N, 3, 8, 32] to [N, 4 * 24]."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 128, kernel_size=8, stride=8),
            nn.BatchNorm2d(128),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Conv2d(128, 24, kernel_size=1),
            nn.BatchNorm2d(24),
            nn.Flatten(),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        features: Tensor = self.layers(pictures.mean(dim=1, keepdim=True))
        return features


def build(out: Path, *, samples: int = 12_000, epochs: int = 8) -> None:
    """Trains in a temporary folder, and writes the bundle to `out`."""
    data = Datasets(
        schema=SCHEMA, train=DigitSums("train", samples), val=DigitSums("val", samples // 6)
    )
    # The standard augmentation mirrors pictures, and a mirrored digit is no digit.
    config = TrainConfig(
        augment="none", epochs=epochs, batch_size=128, learning_rate=1e-2, precision="fp32"
    )
    torch.manual_seed(config.seed)
    with tempfile.TemporaryDirectory() as scratch:
        run = train(data, Path(scratch) / "digit_sum", config, backbone=DigitReader())
        export(run, out, precision="fp32")
    print(f"Wrote {out}. On validation data: {run.metrics['validation']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains and exports the digit-sum model.")
    parser.add_argument("--out", type=Path, default=BUILT_IN_BUNDLE, help="the bundle's folder")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("conceptserve_train").setLevel(logging.INFO)
    build(parser.parse_args().out)
