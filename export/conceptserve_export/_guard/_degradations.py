"""Spoils validation pictures, so that the guard is tuned on inputs that it flags."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

from conceptserve_dataio._datasets import ShiftKind
from conceptserve_runtime._common import Inputs, Pixels
from conceptserve_train._data import Samples

_DEGRADED_PICTURES = 250


def degraded(val: Samples) -> Samples:
    """Returns spoiled copies of some pictures: a validation split's own outliers are all mild."""
    drawn, kinds = val.sample(_DEGRADED_PICTURES), list(DEGRADATIONS.values())

    def read(index: int) -> Inputs:
        kind, pixels = kinds[index % len(kinds)], drawn.read(index).astype(np.uint8)
        return kind.change(pixels, kind.default, np.random.default_rng(index))

    return replace(drawn, read=read, inputs_key=drawn.inputs_key and f"{drawn.inputs_key}:degraded")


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


# The guard is fitted to these, so none is a shift that `evaluate` reports on.
DEGRADATIONS = {
    "jpeg": ShiftKind(_jpeg, 4, 1, 100),
    "fog": ShiftKind(_fog, 0.1, 0, 1),
    "wrong-colours": ShiftKind(_wrong_colours, 1, 1, 2),
    "occlusion": ShiftKind(_occlusion, 0.7, 0, 0.9),
    "waves": ShiftKind(_waves, 0.05, 0, 1),
}
