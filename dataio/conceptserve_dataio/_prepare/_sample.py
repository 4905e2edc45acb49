"""The sample data set: drawings of made-up cells, for trying the commands with no download."""

import math
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from ._download import Download, Sample

_SPLIT_SIZES = {"train": 600, "val": 200, "test": 200}
_COLUMNS = ("nucleus", "spots", "thick_wall")
# A double nucleus is the rare one, so a model that cannot see the nucleus bets against it.
_NUCLEI = ("small", "small", "large", "large", "double")
_NUCLEUS_RADII = {"small": 0.07, "large": 0.14, "double": 0.09}
# Dirt hides the nucleus, so no model gets all of these pictures right without a correction.
_DIRTY_SHARE = 0.3
_SIDE = 64
# Drawn larger and then shrunk, because Pillow does not smooth the edges of a shape.
_CANVAS = 4 * _SIDE


def draw_sample(folder: Path) -> Download:
    """Draws the same 1,000 labelled pictures every time, as PNG files in `folder`."""
    rng = Random(0)
    splits = [split for split, size in _SPLIT_SIZES.items() for _ in range(size)]
    samples = []
    for number, split in enumerate(splits):
        # Not choice(): Python promises a stable sequence only for random().
        nucleus = _NUCLEI[int(rng.random() * len(_NUCLEI))]
        spots, thick_wall = rng.random() < 0.4, rng.random() < 0.4
        name = f"{number:04}.png"
        _draw_cell(rng, nucleus, spots=spots, thick_wall=thick_wall).save(folder / name)
        label = _label(nucleus, spots=spots, thick_wall=thick_wall)
        cells = [nucleus, "yes" if spots else "no", "yes" if thick_wall else "no"]
        samples.append(Sample(name, label, split, cells))
    return Download(folder, _COLUMNS, samples)


def _label(nucleus: str, *, spots: bool, thick_wall: bool) -> str:
    if nucleus == "double":
        return "dividing"
    if spots:
        return "infected"
    return "dormant" if thick_wall else "healthy"


def _draw_cell(rng: Random, nucleus: str, *, spots: bool, thick_wall: bool) -> Image.Image:
    """Draws one cell. Lengths are shares of the picture's side."""
    picture = Image.new("RGB", (_CANVAS, _CANVAS), "#f4efe6")
    canvas = ImageDraw.Draw(picture)
    centre_x, centre_y = rng.uniform(0.45, 0.55), rng.uniform(0.45, 0.55)

    def disc(colour: str, radius: float, distance: float = 0, angle: float = 0) -> None:
        x, y = centre_x + distance * math.cos(angle), centre_y + distance * math.sin(angle)
        canvas.circle((_CANVAS * x, _CANVAS * y), _CANVAS * radius, colour)

    size, turn = rng.uniform(0.36, 0.4), rng.uniform(0, math.tau)
    disc("#a8527a", size + (0.06 if thick_wall else 0.015))
    disc("#f2c4d4", size)
    for spot in range(7 if spots else 0):
        disc("#2f8f5b", 0.035, rng.uniform(0.28, 0.31), turn + spot * rng.uniform(0.85, 0.95))
    for offset in (-0.11, 0.11) if nucleus == "double" else (rng.uniform(0, 0.05),):
        disc("#4b3a8f", _NUCLEUS_RADII[nucleus], offset, turn)
    if rng.random() < _DIRTY_SHARE:
        disc("#8a8378", rng.uniform(0.22, 0.25))
    return picture.reduce(_CANVAS // _SIDE)
