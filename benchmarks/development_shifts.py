"""The shifts that may guide a change to the guard: export's own, and more. None is reported."""

import numpy as np

from conceptserve_dataio._datasets._shifts import ShiftKind
from conceptserve_export._guard._degradations import DEGRADATIONS
from conceptserve_runtime._common._arrays import Pixels


def _grain(pixels: Pixels, deviation: float, random: np.random.Generator) -> Pixels:
    grainy: Pixels = random.normal(pixels, deviation).clip(0, 255).astype(np.uint8)
    return grainy


def _negative(pixels: Pixels, share: float, random: np.random.Generator) -> Pixels:
    return (share * (255 - pixels) + (1 - share) * pixels).astype(np.uint8)


def _few_levels(pixels: Pixels, levels: float, random: np.random.Generator) -> Pixels:
    return (np.floor(pixels / 256 * levels) * 255 / (levels - 1)).astype(np.uint8)


def _lost_lines(pixels: Pixels, share: float, random: np.random.Generator) -> Pixels:
    return np.where(random.random((len(pixels), 1, 1)) < share, np.uint8(0), pixels)


def _glare(pixels: Pixels, gain: float, random: np.random.Generator) -> Pixels:
    return (gain * pixels.astype(np.float32)).clip(0, 255).astype(np.uint8)


DEVELOPMENT_SHIFTS = DEGRADATIONS | {
    "grain": ShiftKind(_grain, 40, 0, 255),
    "negative": ShiftKind(_negative, 1, 0, 1),
    "few-levels": ShiftKind(_few_levels, 2, 2, 256),
    "lost-lines": ShiftKind(_lost_lines, 0.2, 0, 1),
    "glare": ShiftKind(_glare, 3, 1, 10),
}
