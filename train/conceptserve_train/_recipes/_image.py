"""The recipe for images: a named backbone, the size that it sees, and augmentation."""

import logging
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import map_in_threads, may_be_deep_file, measure_picture
from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing, SampleRange
from conceptserve_runtime._common import track
from conceptserve_runtime._inputs import ImageInput, InputKind, fit_ranges
from conceptserve_train._backbones import (
    TOWER_PREFIX,
    ImageBackbone,
    ImageTower,
    StudentNet,
    VisionLanguageModel,
    default_image_size,
    make_student,
    named_backbone,
    takes_size,
    tower_of,
)
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples, measure_item, native_size
from ._recipe import Recipe, invalid_setting

_log = logging.getLogger(__name__)
# The share of the shorter side that ImageNet's usual centre crop keeps.
_CROP_SHARE = 0.875
# The paper's random crop is cut from a picture larger than the network's input.
_PAPER_CROP_MARGIN = 1.5
# Few pictures lie outside the range of this many, and the rest would cost an epoch's reading.
_MOST_MEASURED = 2000
# With fewer or smaller pictures, training is short, and needs every step at the full size.
_GROWING_SAMPLES, _GROWING_SIDE = 2000, 128
_STUDENT_WIDTH = "student_width"


class ImageRecipe(Recipe):
    """Fine-tunes a timm or torchvision backbone on augmented pictures."""

    takes_bf16 = True

    def start(
        self, config: TrainConfig, data: LabelledData | Datasets
    ) -> tuple[InputKind, nn.Module]:
        backbone = self._backbone(config, with_weights=True)
        side = config.image_size or default_image_size(backbone, frozen=config.freeze_backbone)
        height = width = side
        if not config.image_size and isinstance(data, Datasets):
            height, width = native_size(data) or (side, side)
        is_cropped = config.resize == "shorter_side"
        preprocessing = Preprocessing(
            height=height,
            width=width,
            resize=config.resize,
            shorter_side=round(max(height, width) / _CROP_SHARE) if is_cropped else None,
            resizer="simd",
            edition=LATEST_EDITION,
            sample_ranges=find_sample_ranges(data),
        )
        return ImageInput(preprocessing), backbone

    def rebuild(
        self, config: TrainConfig, kind: InputKind, architecture: Mapping[str, Any]
    ) -> nn.Module:
        tower = {name: value for name, value in architecture.items() if name != _STUDENT_WIDTH}
        backbone = tower_of(tower) if tower else self._backbone(config, with_weights=False)
        width = architecture.get(_STUDENT_WIDTH)
        return self.for_student(kind, backbone, width) if width else backbone

    def architecture(self, backbone: nn.Module) -> dict[str, Any]:
        if isinstance(net := backbone.net, StudentNet):
            return {**self.architecture(net), _STUDENT_WIDTH: net.projection.out_channels}
        return net.architecture if isinstance(net, ImageTower) else {}

    def for_student(self, kind: InputKind, backbone: nn.Module, width: int) -> nn.Module:
        size: Preprocessing = kind.fields["preprocessing"]
        return make_student(cast(ImageBackbone, backbone), width, (size.height, size.width))

    def early_image_size(
        self, config: TrainConfig, kind: InputKind, backbone: nn.Module, samples: int
    ) -> int | None:
        size: Preprocessing = kind.fields["preprocessing"]
        full, net = max(size.height, size.width), cast(ImageBackbone, backbone).net
        if (asked := config.early_image_size) is None:
            # The paper's recipe stays the paper's, and a trained model would forget its scale.
            is_plain = not (config.augment == "paper" or config.start_from or config.discover)
            is_worth_it = samples >= _GROWING_SAMPLES and full >= _GROWING_SIDE
            grows = is_plain and is_worth_it and self.own is None and not config.freeze_backbone
            return full // 2 if grows and takes_size(net, full // 2) else None
        if asked > full:
            raise invalid_setting(
                f"--early-image-size is {asked}, and the pictures have only {full} pixels."
            )
        if asked < full and config.freeze_backbone:
            raise invalid_setting(
                "A frozen backbone reads each picture once. Leave out --early-image-size."
            )
        if asked < full and not takes_size(net, asked):
            raise invalid_setting(
                f"The backbone reads no pictures of {asked} pixels. Leave out --early-image-size."
            )
        return asked

    def for_validation(self, val: Samples) -> Samples:
        return val.remembered()

    def for_training(
        self,
        config: TrainConfig,
        kind: InputKind,
        backbone: nn.Module,
        train: Samples,
        reread: Callable[[InputKind], Samples],
    ) -> Samples:
        size: Preprocessing = kind.fields["preprocessing"]
        backbone.to(memory_format=torch.channels_last)
        if config.augment == "paper":
            side = round(max(size.height, size.width) * _PAPER_CROP_MARGIN)
            train = reread(ImageInput(size.stretched_to(side)))
        return train.remembered().augmented(config.augment, size)

    def _backbone(self, config: TrainConfig, *, with_weights: bool) -> ImageBackbone:
        if self.own is not None:
            return ImageBackbone(self.own)
        if not config.backbone.startswith(TOWER_PREFIX):
            return named_backbone(config, with_weights=with_weights)
        if config.weights or not config.pretrained:
            raise invalid_setting(
                f"The backbone {config.backbone!r} comes with its weights, so leave out --weights "
                "and --no-pretrained. Without a network, name the model's folder."
            )
        name = config.backbone.removeprefix(TOWER_PREFIX)
        is_scorer = name == config.vision_language_model and config.concept_texts
        tower = VisionLanguageModel(
            name, "--vision-language-model" if is_scorer else "--backbone"
        ).tower()
        if config.image_size not in (None, side := default_image_size(tower, frozen=True)):
            raise invalid_setting(
                f"{name} reads pictures of {side} pixels. Leave out --image-size."
            )
        return tower


def find_sample_ranges(data: LabelledData | Datasets) -> tuple[SampleRange, ...]:
    """Measures the ranges of the training pictures that have more than 8 bits a sample."""
    if isinstance(data, Datasets):
        # In this thread: a user's Dataset need not be safe to share.
        indices = _subsample(range(len(cast(Sized, data.train))))
        measured = [measure_item(data.train, index) for index in indices]
    else:
        measured = _of_files(data.split("train"))
    ranges = fit_ranges(filter(None, measured))
    for found in ranges:
        _log.info("Scaling %s pictures from %g to %g.", found.kind, found.low, found.high)
    return ranges


def _of_files(data: LabelledData) -> list[SampleRange | None]:
    rows = _subsample([row for row, path in enumerate(data.images) if may_be_deep_file(path)])
    measured = map_in_threads(lambda at: measure_picture(data.images[at], data.frames[at]), rows)
    return list(track(measured, "Ranges of deep pictures", len(rows)))


def _subsample(candidates: Sequence[int]) -> list[int]:
    """Draws the pictures to measure: always the same, so a resumed run finds the same ranges."""
    drawn = np.random.default_rng(0).permutation(len(candidates))[:_MOST_MEASURED]
    return [candidates[position] for position in sorted(drawn.tolist())]
