"""Draws pictures of eight shapes, of which three decide the label."""

import csv
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("disc", "cross", "triangle", "ring", "square", "star", "bars", "arc")
DECIDING = SHAPES[:3]
LABELS: dict[str, Callable[[bool, bool, bool], str]] = {
    "each": lambda a, b, c: f"class {a:d}{b:d}{c:d}",
    "count": lambda a, b, c: f"{a + b + c} of them",
    "formula": lambda a, b, c: "holds" if (a and not b) or (b and c) else "fails",
}
_SIDE, _GRID = 224, 3


def _corners(count: int, radii: tuple[float, ...]) -> list[tuple[float, float]]:
    turns = (2 * math.pi * corner / count for corner in range(count))
    return [
        (radii[at % len(radii)] * math.sin(turn), -radii[at % len(radii)] * math.cos(turn))
        for at, turn in enumerate(turns)
    ]


def _draw(pen: ImageDraw.ImageDraw, shape: str, x: float, y: float, r: float, ink: tuple) -> None:
    box, line = (x - r, y - r, x + r, y + r), round(r / 3)
    corners = {"triangle": _corners(3, (r,)), "star": _corners(10, (r, 0.4 * r))}
    if shape in corners:
        pen.polygon([(x + dx, y + dy) for dx, dy in corners[shape]], ink)
    elif shape == "disc":
        pen.ellipse(box, ink)
    elif shape == "square":
        pen.rectangle((x - 0.8 * r, y - 0.8 * r, x + 0.8 * r, y + 0.8 * r), ink)
    elif shape == "cross":
        pen.line((x - r, y, x + r, y), ink, line)
        pen.line((x, y - r, x, y + r), ink, line)
    elif shape == "bars":
        for offset in (-0.7 * r, 0, 0.7 * r):
            pen.line((x - r, y + offset, x + r, y + offset), ink, line)
    else:
        pen.arc(box, 0, 360 if shape == "ring" else 180, ink, line)


def planted_folder(folder: Path, label: str = "each", count: int = 1500, seed: int = 0) -> Path:
    """Writes a data folder. Each shape is there half of the time, in any place, size and colour."""
    random, rows = np.random.default_rng(seed), []
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        picture = Image.new("RGB", (_SIDE, _SIDE), "black")
        present = dict(zip(SHAPES, (random.random(len(SHAPES)) < 0.5).tolist(), strict=True))
        for shape, place in zip(SHAPES, random.permutation(_GRID**2), strict=False):
            x, y = (np.add(divmod(place, _GRID), 0.5) * _SIDE / _GRID) + random.uniform(-7, 7, 2)
            size, ink = random.uniform(20, 28), tuple(random.integers(110, 256, 3).tolist())
            if present[shape]:
                _draw(ImageDraw.Draw(picture), shape, x, y, size, ink)
        if not (path := folder / f"images/{number}.png").exists():  # Its features may be cached.
            picture.save(path)
        split = ("train", "train", "train", "val", "test")[number % 5]
        name = LABELS[label](*(present[shape] for shape in DECIDING))
        rows.append([f"images/{number}.png", name, split, *map(int, present.values())])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "label", "split", *SHAPES], *rows])
    return folder
