"""The MixCEM paper's distribution shifts, applied to images after they are resized."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from conceptserve_runtime._common import Inputs, InvalidInputError, Pixels, quoted, suggestion


def salt_and_pepper(pixels: Pixels, level: float, random: np.random.Generator) -> Pixels:
    """Sets a share `level` of the channel values, half to 255 and half to 0.

    As in the authors' code, no draw reaches the last row, column or channel: blue is never hit.
    """
    noisy, count = pixels.copy(), math.ceil(level * pixels.size / 2)
    for value in (255, 0):
        noisy[tuple(random.integers(0, max(1, size - 1), count) for size in pixels.shape)] = value
    return noisy


def blur(pixels: Pixels, sigma: float, random: np.random.Generator) -> Pixels:
    """A Gaussian blur with an 11 by 11 kernel."""
    from scipy.ndimage import gaussian_filter

    blurred = gaussian_filter(
        pixels.astype(np.float32), sigma, mode="mirror", radius=5, axes=(0, 1)
    )
    return np.asarray(blurred.round(), dtype=np.uint8)


def downsample(pixels: Pixels, factor: float, random: np.random.Generator) -> Pixels:
    """Shrinks each side by `factor`, then scales back up: an encoder has one input size."""
    image = Image.fromarray(pixels)
    small = (max(1, round(image.width / factor)), max(1, round(image.height / factor)))
    bilinear = Image.Resampling.BILINEAR
    return np.asarray(image.resize(small, bilinear).resize(image.size, bilinear))


def affine(pixels: Pixels, least_scale: float, random: np.random.Generator) -> Pixels:
    """Turns by any angle and scales by `least_scale` to 1, about the centre, on black."""
    angle, scale = random.uniform(-math.pi, math.pi), random.uniform(least_scale, 1)
    cos, sin = math.cos(angle) / scale, math.sin(angle) / scale
    image = Image.fromarray(pixels)
    x, y = image.width / 2, image.height / 2
    matrix = (cos, sin, x - cos * x - sin * y, -sin, cos, y + sin * x - cos * y)
    return np.asarray(image.transform(image.size, Image.Transform.AFFINE, matrix))


class ShiftKind(NamedTuple):
    """A change to a picture, with its usual strength and the limits of that."""

    change: Callable[[Pixels, float, np.random.Generator], Pixels]
    default: float
    least: float
    most: float


KINDS = {
    "salt-pepper": ShiftKind(salt_and_pepper, 0.1, 0, 1),
    "blur": ShiftKind(blur, 3, 0, 100),
    "downsample": ShiftKind(downsample, 4, 1, 4096),
    "affine": ShiftKind(affine, 0.1, 0.01, 1),
}


@dataclass(frozen=True)
class Shift:
    """One kind of shift, at one strength."""

    kind: str
    strength: float

    @classmethod
    def parse(cls, text: str) -> "Shift":
        """Reads `KIND` or `KIND:STRENGTH`."""
        name, _, given = text.partition(":")
        if (kind := KINDS.get(name)) is None:
            listing = f"A shift is one of {', '.join(KINDS)}, or a data folder."
            raise InvalidInputError(
                f"There is no shift {quoted(text)}. {suggestion(name, KINDS, listing)}",
                reason="UNKNOWN_SHIFT",
            )
        try:
            strength = float(given) if given else kind.default
        except ValueError:
            strength = math.nan
        if not kind.least <= strength <= kind.most:
            raise InvalidInputError(
                f"The strength of {name} is a number from {kind.least:g} to {kind.most:g}, "
                f"not {quoted(given)}.",
                reason="INVALID_SHIFT",
            )
        return cls(name, float(strength))

    def __str__(self) -> str:
        return f"{self.kind}:{self.strength:g}"

    def refusal(self) -> InvalidInputError:
        """Makes the error for a model that takes no images."""
        return InvalidInputError(
            f"{self.kind} shifts images. A table's shift is a second data folder, as is that of "
            "any other input.",
            reason="WRONG_INPUT_KIND",
        )

    def apply(self, batches: Iterable[Inputs], seed: int) -> Iterator[Inputs]:
        """Yields the batches, shifted. The result does not depend on how they are batched."""
        random, change = np.random.default_rng(seed), KINDS[self.kind].change
        for batch in batches:
            shifted = batch.copy()
            images = shifted["image"] if "image" in (batch.dtype.names or ()) else shifted
            if images.ndim != 4:
                raise self.refusal()
            images[:] = [change(image, self.strength, random) for image in images]
            yield shifted
