"""Makes an existing classifier correctable, without retraining it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from conceptserve_dataio import LabelledData, read_data
from conceptserve_export._bundling import Exported, Splits, build, model_name
from conceptserve_export._graphs import Backbone
from conceptserve_export._onnx import to_onnx
from conceptserve_runtime._bundle import (
    LATEST_EDITION,
    Manifest,
    Preprocessing,
    Schema,
    check_destination,
    write_bundle,
)
from conceptserve_runtime._common import quoted
from conceptserve_train import Batch, Fitted, Objective, TrainConfig
from conceptserve_train._data import embed, folder_samples
from conceptserve_train._families import ProbeEdit, ProbeEditOptions
from conceptserve_train._runs import Network
from conceptserve_train._training import find_sample_ranges
from ._classifier import Classifier, read_onnx, refusal, split_classifier
from ._trunk import Trunk, is_channels_last


def wrap(
    classifier: nn.Module | str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    image_size: int | None = None,
    mean: Sequence[float] = (0,),
    std: Sequence[float] = (1,),
    concepts: Path | Sequence[str] | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    name: str | None = None,
    encoding: str | None = None,
) -> Exported:
    """Writes a `probe-edit` bundle of a module or an ONNX file that ends in a linear layer.

    `classes` is the order of its outputs; by default the data's classes, sorted by name. It gets
    images in [0, 1], or the `features` as they are, less `mean` and over `std`.
    """
    check_destination(folder := Path(out))
    labelled = read_data(
        data,
        concepts=concepts,
        features=features,
        ignore=ignore,
        encoding=encoding,
        allow_missing=False,
    )
    labelled = _in_class_order(
        labelled, sorted(labelled.schema.classes) if classes is None else classes
    )
    split = _split(classifier, len(labelled.feature_names), image_size)
    if len(split.weight) != len(labelled.schema.classes):
        counts = f"{len(split.weight)} classes, and the data {len(labelled.schema.classes)}"
        raise refusal(f"it has {counts}. List the classifier's with --classes")
    manifest = Manifest(
        **labelled.schema.model_dump(),
        name=model_name(name, folder),
        family="probe-edit",
        preprocessing=None if features else _preprocessing(split, image_size, labelled),
        feature_names=labelled.feature_names,
    )
    trunk = Trunk(split, manifest, mean, std)
    splits = Splits(
        *(folder_samples(labelled.split(s), manifest.preprocessing) for s in ("train", "val"))
    )
    network = Network(trunk, _fit_probe(split, trunk, manifest, splits), split.weight.shape[1])
    built = build(network, manifest, Backbone(trunk, manifest, None, graph=trunk.graph), splits)
    write_bundle(built.bundle, folder)
    assert built.parity
    return Exported(folder, built.parity, built.corrections)


def _in_class_order(data: LabelledData, classes: Sequence[str]) -> LabelledData:
    if missing := set(data.schema.classes) - set(classes) or len(set(classes)) < len(classes):
        raise refusal(
            f"--classes must name each class once, the data's included: {quoted(missing)}"
        )
    schema = Schema(
        classes=tuple(classes), concepts=data.schema.concepts, groups=data.schema.groups
    )
    positions = np.array([schema.classes.index(name) for name in data.schema.classes])
    return replace(data, schema=schema, labels=positions[data.labels])


def _split(
    classifier: nn.Module | str | os.PathLike[str], features: int, side: int | None
) -> Classifier:
    if not isinstance(classifier, nn.Module):
        return split_classifier(read_onnx(Path(classifier)))
    if not features and not side:
        raise refusal("give the size of its images with --image-size")
    example = torch.zeros(2, features) if features else torch.zeros(2, 3, side or 0, side or 0)
    return split_classifier(to_onnx(classifier, {"x": example}, ["logits"]))


def _preprocessing(classifier: Classifier, side: int | None, data: LabelledData) -> Preprocessing:
    shape = classifier.input_shape
    if len(shape) != 3:
        raise refusal("it does not take images. For a table, give --features")
    height, width = (
        size or side for size in (shape[:2] if is_channels_last(classifier) else shape[1:])
    )
    if not height or not width:
        raise refusal("its graph takes images of any size, so give --image-size")
    ranges = find_sample_ranges(data)
    return Preprocessing(height=height, width=width, edition=LATEST_EDITION, sample_ranges=ranges)


def _fit_probe(classifier: Classifier, trunk: Trunk, schema: Schema, splits: Splits) -> ProbeEdit:
    torch.manual_seed(0)
    family = ProbeEdit(schema, classifier.weight.shape[1], ProbeEditOptions()).eval()
    tensors = {"weight": torch.tensor(classifier.weight), "bias": torch.tensor(classifier.bias)}
    family.black_box.load_state_dict(tensors)
    train, val = (
        Batch.of(embed(trunk, split, torch.device("cpu")), split.concepts, split.labels)
        for split in (splits.train, splits.val)
    )
    objective = Objective(TrainConfig(), splits.train.concepts, train.labels, len(schema.classes))
    family.finish(Fitted(lambda: train, val, objective))
    family.calibrate(val)
    return family
