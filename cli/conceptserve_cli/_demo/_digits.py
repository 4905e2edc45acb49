"""The demo's inputs: rows of handwritten digits that the built-in model has never seen.

The task is defined in examples/digit_sum.py, which also credits the digits.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from conceptserve_runtime._common import Indices, Pixels

DIGITS = 4
NAMED_DIGITS = ("first", "second", "third")
THRESHOLD = 18
_SHADES = " ░▒▓█"


@dataclass(frozen=True, eq=False)
class DigitRow:
    """A picture of digits side by side, and what they really are."""

    pixels: Pixels
    digits: tuple[int, ...]

    @property
    def label(self) -> str:
        """The true class."""
        return f"over {THRESHOLD}" if sum(self.digits) > THRESHOLD else f"{THRESHOLD} or less"

    @property
    def concepts(self) -> dict[str, str]:
        """The true member of each concept group."""
        return dict(zip(NAMED_DIGITS, map(str, self.digits), strict=False))

    def png(self) -> bytes:
        """Encodes the picture as a PNG file."""
        file = io.BytesIO()
        Image.fromarray(self.pixels).save(file, "PNG")
        return file.getvalue()

    def with_noise(self, share: float, rng: np.random.Generator) -> "DigitRow":
        """Adds salt-and-pepper noise: that share of the pixels turns black or white."""
        noise = rng.choice(np.array([0, 255], dtype=np.uint8), self.pixels.shape)
        hit = rng.random(self.pixels.shape) < share
        return replace(self, pixels=np.where(hit, noise, self.pixels))

    def drawing(self) -> str:
        """Draws the picture as text, two characters a pixel, with the digits set apart."""
        levels = self.pixels.astype(int) * len(_SHADES) // 256
        return "\n".join(
            "  ".join("".join(2 * _SHADES[level] for level in digit) for digit in line)
            for line in levels.reshape(len(levels), DIGITS, -1)
        )


def held_out_digits() -> tuple[Pixels, Indices]:
    """Returns every fifth digit [N, 8, 8], which training leaves out, and their values."""
    data = load_digits()
    return (data.images[::5] / 16 * 255).round().astype(np.uint8), data.target[::5]


def random_rows(count: int, rng: np.random.Generator) -> Iterator[DigitRow]:
    """Draws rows of held-out digits."""
    images, values = held_out_digits()
    for chosen in rng.integers(len(values), size=(count, DIGITS)):
        yield DigitRow(np.hstack(list(images[chosen])), tuple(values[chosen].tolist()))
