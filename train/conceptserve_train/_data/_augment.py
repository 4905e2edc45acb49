"""Random changes to one training image. All draw from torch's generator, which a run seeds."""

import numpy as np
import torch

from conceptserve_runtime._common import Pixels
from conceptserve_train._config import Augment

# Neither zoom nor colour: size and colour are often the very concepts to be learned.
_SHIFT = 1 / 16


def augment(pixels: Pixels, kind: Augment, size: tuple[int, int]) -> Pixels:
    """An [H, W, 3] image, changed. Only "paper" takes one that is not yet of `size`."""
    if kind == "none":
        return pixels
    pixels = _jitter_and_crop(pixels, size) if kind == "paper" else _shift(pixels)
    if kind == "rotations":
        pixels = np.rot90(pixels, _below(4) if size[0] == size[1] else 2 * _below(2))
    return pixels[:, ::-1] if _below(2) else pixels


def _below(bound: int) -> int:
    return int(torch.randint(bound, ()))


def _shift(pixels: Pixels) -> Pixels:
    height, width, _ = pixels.shape
    rows, columns = round(height * _SHIFT), round(width * _SHIFT)
    padded = np.pad(pixels, ((rows, rows), (columns, columns), (0, 0)), mode="reflect")
    top, left = _below(2 * rows + 1), _below(2 * columns + 1)
    return padded[top : top + height, left : left + width]


def _jitter_and_crop(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    from torchvision.transforms import v2

    image = torch.tensor(pixels).permute(2, 0, 1)
    image = v2.ColorJitter(brightness=32 / 255, saturation=(0.5, 1.5))(image)
    cropped: Pixels = v2.RandomResizedCrop(size)(image).permute(1, 2, 0).numpy()
    return cropped
