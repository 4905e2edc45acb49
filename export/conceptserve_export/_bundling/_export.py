"""From a run to a bundle."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from conceptserve_evaluate._answers import Reader
from conceptserve_export._graphs import Backbone
from conceptserve_export._guard import CorrectionEffect, with_extremity
from conceptserve_runtime._bundle import Manifest, Precision, check_destination, write_bundle
from conceptserve_runtime._common import InvalidInputError, NotFoundError, quoted
from conceptserve_train import Datasets, Run, load_run
from conceptserve_train._training import Data, Source
from ._assemble import model_name
from ._build import Splits, build
from ._parity import Parity

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    """A bundle that was written, and how it compares with PyTorch."""

    path: Path
    parity: Parity
    #: What right corrections do to the accuracy on validation data. None without data.
    corrections: CorrectionEffect | None = None


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    precision: Precision = "fp32",
    data: Data | None = None,
    name: str | None = None,
    encoding: str | None = None,
) -> Exported:
    """Writes the run as a bundle, or raises if the bundle would not answer as PyTorch does.

    `data` and its `encoding` default to the run's. `name`, which callers ask for, defaults to that
    of `out`.
    """
    if precision not in get_args(Precision):
        raise InvalidInputError(f"The precision is fp32, fp16 or int8, not {quoted(precision)}.")
    check_destination(folder := Path(out))
    run = run if isinstance(run, Run) else load_run(run)
    _log.info("Exporting %s in %s.", run.path, precision)
    manifest = manifest_of(run, model_name(name, folder), precision)
    splits = splits_of(run, data, encoding)
    frozen = run._record.config.freeze_backbone
    network = with_extremity(run._network, splits.train)
    backbone = Backbone(network.backbone, manifest, splits.train, frozen=frozen)
    built = build(network, manifest, backbone, splits)
    write_bundle(built.bundle, folder)
    assert built.parity
    return Exported(folder, built.parity, built.corrections)


def manifest_of(run: Run, name: str, precision: Precision) -> Manifest:
    """What the run says of its bundle."""
    record = run._record
    return Manifest(
        **record.task.model_dump(),
        name=name,
        family=record.config.family,
        precision=precision,
        preprocessing=record.preprocessing,
        feature_names=record.feature_names,
        allow_missing=record.allow_missing,
    )


def splits_of(run: Run, data: Data | None, encoding: str | None = None) -> Splits:
    """The training and validation splits of `data`, or of the run's own."""
    source, preprocessing = _source(run, data, encoding), run._record.preprocessing
    return Splits(source.samples("train", preprocessing), source.samples("val", preprocessing))


def _source(run: Run, data: Data | None, encoding: str | None) -> Source:
    record = run._record
    if data is None:
        data = run._datasets or record.data
        if data is None or (isinstance(data, Path) and not data.exists()):
            raise NotFoundError(
                f"Export checks the bundle on validation data, and the data of {run.path} "
                f"({data or 'Datasets, from Python'}) is not at hand. Give it with --data.",
                reason="DATA_MISSING",
            )
    if isinstance(data, Datasets):
        if (
            data.schema.concepts != record.task.concepts
            or data.schema.classes != record.task.classes
        ):
            raise InvalidInputError("The Datasets' classes or concepts differ from the run's.")
        return Source(data)
    encoding = encoding or record.config.encoding
    read = Reader(record.task, record.feature_names, record.allow_missing, encoding)
    return Source(read(Path(data)))
