"""Random changes to training pictures. All draw from torch's generator, which a run seeds."""

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter

from conceptserve_runtime._common import Floats, Pixels
from conceptserve_train._config import Augment

# By default neither zoom nor colour: size and colour are often the very concepts to be learned.
_SHIFT = 1 / 16
# The rest of the pictures keep their own colours, from which those concepts are learned.
_RESTAINED_SHARE = 0.7


def augment(pixels: Pixels, kind: Augment, size: tuple[int, int]) -> Pixels:
    """Changes an [H, W, 3] image at random. Only "paper" takes one that is not yet of `size`."""
    if kind == "none":
        return pixels
    if kind == "stain" and _between(0, 1) < _RESTAINED_SHARE:
        pixels = _under_another_microscope(_restained(pixels))
    pixels = _jitter_and_crop(pixels, size) if kind == "paper" else _shift(pixels)
    if kind in ("rotations", "stain"):
        pixels = np.rot90(pixels, _below(4) if size[0] == size[1] else 2 * _below(2))
    return pixels[:, ::-1] if _below(2) else pixels


def _below(bound: int) -> int:
    return int(torch.randint(bound, ()))


def _between(low: float, high: float, *shape: int) -> Floats:
    return (low + (high - low) * torch.rand(shape)).numpy()


def _shift(pixels: Pixels) -> Pixels:
    height, width, _ = pixels.shape
    rows, columns = round(height * _SHIFT), round(width * _SHIFT)
    padded = np.pad(pixels, ((rows, rows), (columns, columns), (0, 0)), mode="reflect")
    top, left = _below(2 * rows + 1), _below(2 * columns + 1)
    return padded[top : top + height, left : left + width]


def _restained(pixels: Pixels) -> Pixels:
    """The slide with other dyes, under another lamp.

    By the Beer-Lambert law dyes add up in optical density. So a change in their amounts or hues is
    a linear map there, whichever dyes they are, and it leaves the bare glass alone.
    """
    light = pixels.astype(np.float32) + 1
    lamp = np.quantile(light[::4, ::4], 0.9, axis=(0, 1)).astype(np.float32)
    density = np.log(lamp / light)
    # Nuclei take up more or less dye than the paler parts, and cameras have tone curves.
    density *= (2 * density.mean(axis=2, keepdims=True).clip(min=0.1)) ** _between(-0.4, 0.4)
    dyes = np.eye(3, dtype=np.float32) + _between(-0.18, 0.18, 3, 3)
    # Apart from the hues: how far the colours lie from grey, and how dark the stain is.
    grey, saturation = np.float32(1 / 3), 1.8 ** _between(-1, 1)
    dyes = (grey + saturation * (dyes - grey)) * 1.5 ** _between(-1, 1)
    light = _between(195, 256, 3) * np.exp(-density @ dyes)
    restained: Pixels = (light - 1).clip(0, 255).round().astype(np.uint8)
    return restained


def _under_another_microscope(pixels: Pixels) -> Pixels:
    """The picture at another magnification and focus."""
    height, width, _ = pixels.shape
    # Further in than out: what lies beyond the picture has to be made up.
    rows, columns, zoom = height // 6 + 1, width // 6 + 1, float(1.3 ** _between(-1, 2.2))
    padded = np.pad(pixels, ((rows, rows), (columns, columns), (0, 0)), mode="reflect")
    x, y, half = columns + width / 2, rows + height / 2, 0.5 / zoom
    box = (x - half * width, y - half * height, x + half * width, y + half * height)
    zoomed = Image.fromarray(padded).resize((width, height), Image.Resampling.BICUBIC, box)
    if _below(3):
        return np.asarray(ImageEnhance.Sharpness(zoomed).enhance(float(_between(0, 2))))
    return np.asarray(zoomed.filter(ImageFilter.GaussianBlur(float(_between(0, 0.012)) * height)))


def _jitter_and_crop(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    from torchvision.transforms import v2

    image = torch.tensor(pixels).permute(2, 0, 1)
    image = v2.ColorJitter(brightness=32 / 255, saturation=(0.5, 1.5))(image)
    cropped: Pixels = v2.RandomResizedCrop(size)(image).permute(1, 2, 0).numpy()
    return cropped
