"""The layer that `adapt` puts before the backbone, to make a site's pictures look like home's."""

import numpy as np
import torch
from torch import Tensor, nn

from conceptserve_export._graphs import Colours
from ._layers import as_buffer, matrix_power

# In grey levels squared. It keeps grey pictures, whose channels are equal, from dividing by zero.
_COLOUR_NOISE = 4.0
_ZOOMS = (1.0, 0.85, 0.72, 0.6, 1.2, 1.45)
# In grey levels. Looks that are closer cannot tell which pictures to zoom.
_DISTINCT_LOOKS = 8


class PictureMatch(nn.Module):
    """Gives pictures that look like the site's the training pictures' colours, and a zoom."""

    def __init__(self, site: Colours, home: Colours, zoom: float, size: tuple[int, ...]) -> None:
        super().__init__()
        ours, theirs = (np.add(c.covariance, _COLOUR_NOISE * np.eye(3)) for c in (site, home))
        # Of the linear maps that match mean and covariance, this moves the colours least.
        root, inverse_root = matrix_power(ours, 0.5), matrix_power(ours, -0.5)
        matrix = inverse_root @ matrix_power(root @ theirs @ root, 0.5) @ inverse_root
        self.matrix, self.offset = as_buffer(matrix), as_buffer(home.mean - site.mean @ matrix)
        self.site_looks, self.home_looks = as_buffer(site.looks), as_buffer(home.looks)
        self.zoom = zoom
        self.rows, self.columns = (as_buffer(_resampling(length, zoom)) for length in size)

    def forward(self, image: Tensor) -> tuple[Tensor]:
        """Turns uint8 pictures [N, H, W, 3] into the same."""
        pixels = image.permute(0, 3, 1, 2).flatten(2).float()  # [N, 3, H * W]
        mean = pixels.mean(dim=2, keepdim=True)
        spread = (pixels - mean).square().mean(dim=2, keepdim=True).sqrt()
        look = torch.cat([mean, spread], dim=1).transpose(1, 2)  # [N, 1, 6]
        to_site, to_home = (
            (look - looks).square().sum(dim=2).amin(dim=1)
            for looks in (self.site_looks, self.home_looks)
        )
        matched = (self.matrix.T @ pixels + self.offset[:, None]).unflatten(2, image.shape[1:3])
        if self.zoom != 1:
            matched = self.rows @ matched @ self.columns.T
        matched = matched.clamp(0, 255).round().to(torch.uint8).permute(0, 2, 3, 1)
        return (torch.where((to_site < to_home)[:, None, None, None], matched, image),)


def picture_matches(site: Colours, home: Colours, size: tuple[int, ...]) -> list[PictureMatch]:
    """Lists the layers that are worth trying."""
    apart = np.linalg.norm(np.array(site.looks)[:, None] - home.looks, axis=2).min()
    zooms = _ZOOMS if apart > _DISTINCT_LOOKS else _ZOOMS[:1]
    # A larger cell also shifts a picture's colours, so the same stain may be better left alone.
    same_stain = site.model_copy(update={"mean": home.mean, "covariance": home.covariance})
    return [
        *(PictureMatch(same_stain, home, zoom, size) for zoom in zooms[1:]),
        *(PictureMatch(site, home, zoom, size) for zoom in zooms),
    ]


def _resampling(length: int, zoom: float) -> np.ndarray:
    """The matrix that zooms one axis about its middle, and mirrors it to fill the margins."""
    middle, sources = (length - 1) / 2, np.arange(-length, 2 * length)
    centres = middle + (np.arange(length) - middle) / zoom
    weights = (1 - np.abs(centres[:, None] - sources) * min(zoom, 1)).clip(min=0)
    before, inside, after = np.split(weights / weights.sum(axis=1, keepdims=True), 3, axis=1)
    return np.asarray(before[:, ::-1] + inside + after[:, ::-1])
