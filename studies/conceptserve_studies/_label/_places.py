"""Finds the place in a picture that a concept responds to."""

from typing import NamedTuple

import torch
from torch import Tensor

from conceptserve_dataio import LabelledData
from conceptserve_train import Run
from conceptserve_train._backbones import FeatureMap, SpottingBackbone
from conceptserve_train._data import folder_samples

# A cell sees its neighbours too, and a box of one cell in 14 by 14 would show nothing.
_LEAST_SIDE = 0.3


class Box(NamedTuple):
    """A rectangle, in shares of the picture's width and height."""

    left: float
    top: float
    width: float
    height: float


def places_of(run: Run, data: LabelledData, concept: int) -> list[Box | None]:
    """Returns each sample's box; None where the input or the backbone has no places."""
    if data.input != "image" or data.feature_names:
        return [None] * len(data)
    images, backbone = (
        folder_samples(data, run._input).stack(range(len(data))),
        run._network.backbone,
    )
    if isinstance(backbone, SpottingBackbone):
        places, spotter = backbone.places, backbone.spotter
        with torch.no_grad():
            heat = spotter.cosines(spotter.directions(places(images)))[..., concept]
    else:
        places = FeatureMap(backbone, images[:2])
        heat = _shares(run, places, images, concept)
    rows, columns = places.grid
    return [
        _box(*divmod(int(each.argmax()), columns), rows, columns)
        if each.max() > each.min()
        else None
        for each in heat
    ]


def _shares(run: Run, places: FeatureMap, images: Tensor, concept: int) -> Tensor:
    """What each place adds to the concept's logit: its features times their gradient."""
    network = run._network
    with torch.enable_grad(), places.watching() as seen:
        logits = network.family.score(network.neck(network.backbone(images)))[0]
        if not seen[-1].requires_grad:
            return torch.zeros(len(images), 1)
        (gradient,) = torch.autograd.grad(logits[:, concept].sum(), seen[-1])
    return (places.cells(gradient) * places.cells(seen[-1].detach())).sum(dim=2)


def _box(row: int, column: int, rows: int, columns: int) -> Box:
    width, height = (max(1 / count, _LEAST_SIDE) for count in (columns, rows))
    left, top = (column + 0.5) / columns - width / 2, (row + 0.5) / rows - height / 2
    return Box(min(max(left, 0), 1 - width), min(max(top, 0), 1 - height), width, height)
