"""Ways to spoil a picture that the guard may be fitted to. None is a shift that is reported."""

import io

import numpy as np
from PIL import Image

from conceptserve_dataio._datasets import ShiftKind
from conceptserve_runtime._common import Pixels


def _jpeg(pixels: Pixels, quality: float, random: np.random.Generator) -> Pixels:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=int(quality))
    return np.asarray(Image.open(buffer))


def _fog(pixels: Pixels, contrast: float, random: np.random.Generator) -> Pixels:
    return (contrast * pixels + (1 - contrast) * 160).astype(np.uint8)


def _wrong_colours(pixels: Pixels, turns: float, random: np.random.Generator) -> Pixels:
    return np.roll(pixels, int(turns), axis=2)


def _occlusion(pixels: Pixels, side: float, random: np.random.Generator) -> Pixels:
    size, covered = np.array(pixels.shape[:2]), pixels.copy()
    height, width = patch = (side * size).round().astype(int)
    top, left = random.integers(0, np.maximum(size - patch, 1))
    covered[top : top + height, left : left + width] = random.integers(0, 256, 3)
    return covered


def _waves(pixels: Pixels, height: float, random: np.random.Generator) -> Pixels:
    rows = np.arange(len(pixels))
    offsets = height * len(pixels) * np.sin(rows / len(pixels) * 50 + random.uniform(0, 7))
    return np.stack(
        [np.roll(row, round(by), axis=0) for row, by in zip(pixels, offsets, strict=True)]
    )


DEGRADATIONS = {
    "jpeg": ShiftKind(_jpeg, 4, 1, 100),
    "fog": ShiftKind(_fog, 0.1, 0, 1),
    "wrong-colours": ShiftKind(_wrong_colours, 1, 1, 2),
    "occlusion": ShiftKind(_occlusion, 0.7, 0, 0.9),
    "waves": ShiftKind(_waves, 0.05, 0, 1),
}
