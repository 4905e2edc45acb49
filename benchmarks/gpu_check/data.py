"""Generated data that a model can learn in a few steps."""

from pathlib import Path

import numpy as np
from PIL import Image

COLUMNS = ("r", "g", "b")
RULES = {"both": "red and green::high", "none": "not (red or green::high)", "one": "otherwise"}
_SPLITS = ("train", "train", "train", "val")


def colours(folder: Path, rows: int, side: int | None = None) -> Path:
    """A data folder of noisy pictures, or with no `side` a table of their mean colours.

    The concepts are a yes-or-no one and a group of three, each with some unknown labels.
    """
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    lines = [f"label,split,red,green,{'image' if side else ','.join(COLUMNS)}"]
    for row in range(rows):
        red, green = random.integers(0, (2, 3))
        colour = np.array([150 * red, 75 * green, 80]) + random.integers(0, 20, 3)
        inputs = ",".join(map(str, colour)) if row % 11 else f"{colour[0]},{colour[1]},"
        if side:
            pixels = colour + random.integers(0, 60, (side, side, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / (inputs := f"{row}.png"))
        label = ("none", "one", "both")[red + (green == 2)]
        concepts = f"{red},{('low', 'middle', 'high')[green]}" if row % 7 else ","
        lines.append(f"{label},{_SPLITS[row % 4]},{concepts},{inputs}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder
