"""Fits a vision transformer, which is built for one picture size, to another."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from conceptserve_runtime._common import InvalidInputError

# timm's name, and torchvision's.
_POSITIONS = ("pos_embed", "encoder.pos_embedding")


@torch.no_grad()
def takes_size(net: nn.Module, side: int) -> bool:
    """Whether it runs on pictures of that size as it is."""
    try:
        net.eval()(torch.zeros(1, 3, side, side))
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def require_whole_patches(patch: int | tuple[int, ...], side: int) -> None:
    """What is left over would be cut off the picture."""
    if side % (step := patch if isinstance(patch, int) else patch[0]):
        raise InvalidInputError(
            f"The backbone reads patches of {step} pixels, so --image-size must be a multiple of "
            f"{step}, such as {math.ceil(side / step) * step}, and not {side}.",
            reason="BACKBONE_MISMATCH",
        )


def with_positions_for(net: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights, with their position embeddings resampled to the grid of `net`."""
    fitted, own = dict(tensors), net.state_dict()
    for name in own.keys() & fitted.keys() & {*_POSITIONS}:
        given, wanted = fitted[name].shape, own[name].shape
        if len(given) == len(wanted) == 3 and given[1] != wanted[1]:
            from timm.layers.pos_embed import resample_abs_pos_embed

            grid = math.isqrt(wanted[1])  # The rest are the class token and its like.
            if math.isqrt(patches := given[1] - (wanted[1] - grid**2)) ** 2 == patches:
                fitted[name] = resample_abs_pos_embed(
                    fitted[name], [grid, grid], num_prefix_tokens=wanted[1] - grid**2
                )
    return fitted
