"""What `--augment stain` does to a picture."""

import numpy as np
import pytest
import torch

from conceptserve_train._data._augmentation import augment


def slide(height, width):
    pixels = np.full((height, width, 3), (250, 228, 200), np.uint8)
    pixels[height // 4 : -height // 4, width // 4 : -width // 4] = (90, 40, 130)
    return pixels


@pytest.mark.parametrize("size", [(32, 32), (24, 40), (9, 9)])
def test_a_restained_cell_changes_colour_and_stays_dark_on_a_light_ground(size):
    torch.manual_seed(0)
    pictures = np.array([augment(slide(*size), "stain", size) for _ in range(200)])
    assert (pictures.shape[1:], pictures.dtype) == ((*size, 3), np.uint8)
    cells = pictures[:, size[0] // 2, size[1] // 2].astype(int)
    assert (cells.sum(axis=1) + 50 < pictures.sum(axis=3).max(axis=(1, 2))).all()
    assert 0.2 < (cells == (90, 40, 130)).all(axis=1).mean() < 0.4
    assert cells.std(axis=0).min() > 10


def test_the_same_seed_gives_the_same_stains():
    def drawn(seed):
        torch.manual_seed(seed)
        return [augment(slide(16, 16), "stain", (16, 16)).tobytes() for _ in range(5)]

    assert drawn(1) == drawn(1) != drawn(2)
