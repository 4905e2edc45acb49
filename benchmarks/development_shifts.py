"""Shifts for choosing the guard's constants, so that it is never fitted to the reported ones."""

import io

import numpy as np
from PIL import Image

from conceptserve_dataio._shifts import KINDS, _Kind
from conceptserve_runtime._arrays import Pixels


def _jpeg(pixels: Pixels, quality: float, random: np.random.Generator) -> Pixels:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=int(quality))
    return np.asarray(Image.open(buffer))


def _fog(pixels: Pixels, contrast: float, random: np.random.Generator) -> Pixels:
    return (contrast * pixels + (1 - contrast) * 160).astype(np.uint8)


def _wrong_colours(pixels: Pixels, turns: float, random: np.random.Generator) -> Pixels:
    return np.roll(pixels, int(turns), axis=2)


def _occlusion(pixels: Pixels, side: float, random: np.random.Generator) -> Pixels:
    size, covered = round(side * len(pixels)), pixels.copy()
    top, left = random.integers(0, len(pixels) - size, 2)
    covered[top : top + size, left : left + size] = random.integers(0, 256, 3)
    return covered


def _waves(pixels: Pixels, height: float, random: np.random.Generator) -> Pixels:
    rows = np.arange(len(pixels))
    offsets = height * len(pixels) * np.sin(rows / len(pixels) * 50 + random.uniform(0, 7))
    return np.stack(
        [np.roll(row, round(by), axis=0) for row, by in zip(pixels, offsets, strict=True)]
    )


def register() -> list[str]:
    """Makes them known in this process, and returns their names."""
    kinds = {
        "jpeg": _Kind(_jpeg, 4, 1, 100),
        "fog": _Kind(_fog, 0.1, 0, 1),
        "wrong-colours": _Kind(_wrong_colours, 1, 1, 2),
        "occlusion": _Kind(_occlusion, 0.7, 0, 0.9),
        "waves": _Kind(_waves, 0.05, 0, 1),
    }
    KINDS.update(kinds)
    return list(kinds)
