"""Makes pictures of no class out of training pictures, for the novelty score to learn from.

They stay close to real ones, since a stranger that looks nothing like them is found anyway.
"""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter

from conceptserve_runtime._common import Inputs, Pixels
from conceptserve_train._data import Samples

_MOST = 1200
_KINDS = 8


def strangers(train: Samples) -> Samples:
    """Returns altered copies of some training pictures. Their labels mean nothing."""
    drawn = train.sample(_MOST)
    labels = drawn.labels.numpy()

    def read(index: int) -> Inputs:
        random = np.random.default_rng(index)
        others = np.flatnonzero(labels != labels[index])
        other = drawn.read(int(random.choice(others)) if len(others) else index)
        return _altered(index % _KINDS, drawn.read(index).astype(np.uint8), other, random)

    key = drawn.inputs_key and f"{drawn.inputs_key}:{train.truth_digest()}:strangers"
    return replace(drawn, read=read, inputs_key=key)


def _altered(kind: int, pixels: Pixels, other: Inputs, random: np.random.Generator) -> Pixels:
    """The subject at a wrong size, crossed with another class, smoothed, recoloured, or gone."""
    radius = random.uniform(0.12, 0.25)
    patch: np.ndarray = other
    match kind:
        case 0 | 1:
            return _zoomed(pixels, random.uniform(*((0.45, 0.7), (1.45, 2))[kind]))
        case 2:
            return (pixels / 2 + other / 2).astype(np.uint8)
        case 3:
            radius /= 2
        case 4:
            # The filter's cost grows with its area, so it stops growing with the picture.
            size = min(2 * max(len(pixels) // 32, 1) + 1, 9)
            patch = np.asarray(Image.fromarray(pixels).filter(ImageFilter.MedianFilter(size)))
        case 5:
            patch = 255 * (pixels / 255) ** random.choice([0.45, 2.2])
        case 6:
            patch = pixels[..., random.choice([[1, 0, 2], [2, 1, 0], [0, 2, 1], [1, 2, 0]])]
        case _:
            patch = np.roll(pixels, np.array(pixels.shape[:2]) // 3, axis=(0, 1))
    height, width, _ = pixels.shape
    (rows, columns), (y, x) = np.mgrid[:height, :width], random.normal(0.5, 0.04, 2)
    disc = (40 * (radius - np.hypot(rows / height - y, columns / width - x)) + 0.5).clip(0, 1)
    altered: Pixels = (pixels + disc[..., None] * (patch - 1.0 * pixels)).round().astype(np.uint8)
    return altered


def _zoomed(pixels: Pixels, zoom: float) -> Pixels:
    height, width, _ = pixels.shape
    padded = np.pad(pixels, ((height, height), (width, width), (0, 0)), mode="reflect")
    near, far = 1.5 - 0.5 / zoom, 1.5 + 0.5 / zoom
    box = (near * width, near * height, far * width, far * height)
    return np.asarray(
        Image.fromarray(padded).resize((width, height), Image.Resampling.BICUBIC, box)
    )
