"""Makes an existing classifier correctable, without retraining it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from conceptserve_dataio import LabelledData, read_data
from conceptserve_export._bundling import Exported, Splits, build, checked_destination, model_name
from conceptserve_export._graphs import Backbone, to_onnx
from conceptserve_runtime._bundle import LATEST_EDITION, Manifest, Preprocessing, Schema
from conceptserve_runtime._common import quoted
from conceptserve_train import Batch, Fitted, Objective, TrainConfig
from conceptserve_train._data import embed
from conceptserve_train._families import ProbeEdit, ProbeEditOptions
from conceptserve_train._recipes import find_sample_ranges
from conceptserve_train._runs import Network
from ._classifier import Classifier, OnnxBackbone, not_wrappable, read_onnx, split_classifier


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
    fine_tune: bool = False,
) -> Exported:
    """Makes an existing classifier correctable without retraining it, as a `probe-edit` bundle.

    Args:
        classifier: A module or an ONNX file that ends in a linear layer.
        data: A data folder with concepts, to fit the probe and the guard on.
        out: The folder to write the bundle to.
        classes: The order of its outputs. By default the data's classes, sorted by name.
        image_size: The side of its images, unless its graph says.
        mean: Subtracted from pixels in [0, 1], or from the features as they are.
        std: What they are then divided by.
        concepts: The concepts to keep, as in `read_data`.
        features: A table's input columns, in the classifier's order.
        ignore: Columns to leave out.
        name: What callers ask for. By default the name of `out`.
        encoding: That of the tables.
        fine_tune: Whether to refit the bundle's last layer so that corrections gain more. Its
            uncorrected answers then differ from the classifier's.

    Returns:
        Where the bundle is, and how it compares with PyTorch.

    Raises:
        ConceptError: If the classifier cannot be split, or does not fit the data.
    """
    folder = checked_destination(out)
    labelled = read_data(
        data,
        concepts=concepts,
        features=features,
        ignore=ignore,
        encoding=encoding,
        allow_missing=False,
    )
    labelled = _in_class_order(labelled, classes)
    split = _split(classifier, len(labelled.feature_names), image_size)
    if len(split.weight) != len(labelled.schema.classes):
        counts = f"{len(split.weight)} classes, and the data {len(labelled.schema.classes)}"
        raise not_wrappable(f"it has {counts}. List the classifier's with --classes")
    manifest = Manifest(
        **labelled.schema.model_dump(),
        name=model_name(name, folder),
        family="probe-edit",
        preprocessing=None if features else _preprocessing(split, image_size, labelled),
        feature_names=labelled.feature_names,
    )
    trunk = OnnxBackbone(split, manifest, mean, std)
    splits = Splits.of(labelled, manifest.preprocessing)
    family = _fit_probe(split, trunk, manifest, splits, ProbeEditOptions(fine_tune=fine_tune))
    network = Network(trunk, family, split.weight.shape[1])
    backbone = Backbone(trunk, manifest, None, graph=trunk.graph)
    return build(network, manifest, backbone, splits, folder)


def _in_class_order(data: LabelledData, classes: Sequence[str] | None) -> LabelledData:
    classes = sorted(data.schema.classes) if classes is None else classes
    if missing := set(data.schema.classes) - set(classes) or len(set(classes)) < len(classes):
        raise not_wrappable(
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
        raise not_wrappable("give the size of its images with --image-size")
    example = torch.zeros(2, features) if features else torch.zeros(2, 3, side or 0, side or 0)
    return split_classifier(to_onnx(classifier, {"x": example}, ["logits"]))


def _preprocessing(classifier: Classifier, side: int | None, data: LabelledData) -> Preprocessing:
    shape = classifier.input_shape
    if len(shape) != 3:
        raise not_wrappable("it does not take images. For a table, give --features")
    stated = shape[:2] if classifier.is_channels_last else shape[1:]
    height, width = (size or side for size in stated)
    if not height or not width:
        raise not_wrappable("its graph takes images of any size, so give --image-size")
    ranges = find_sample_ranges(data)
    return Preprocessing(height=height, width=width, edition=LATEST_EDITION, sample_ranges=ranges)


def _fit_probe(
    classifier: Classifier,
    trunk: OnnxBackbone,
    schema: Schema,
    splits: Splits,
    options: ProbeEditOptions,
) -> ProbeEdit:
    torch.manual_seed(0)
    family = ProbeEdit(schema, classifier.weight.shape[1], options).eval()
    tensors = {"weight": torch.tensor(classifier.weight), "bias": torch.tensor(classifier.bias)}
    family.black_box.load_state_dict(tensors)
    train, val = (
        Batch.of(embed(trunk, split), split.concepts, split.labels)
        for split in (splits.train, splits.val)
    )
    objective = Objective(TrainConfig(), splits.train.concepts, train.labels, len(schema.classes))
    family.finish(Fitted(lambda: train, val, objective))
    family.calibrate(val)
    return family
