"""Exports a training run as a bundle."""

import logging
import os
from pathlib import Path

from conceptserve_evaluate._answers import DataReader
from conceptserve_export._graphs import Backbone
from conceptserve_export._guard import with_extremity
from conceptserve_runtime._bundle import Manifest, Precision
from conceptserve_runtime._common import InvalidInputError, NotFoundError
from conceptserve_train import Datasets, Run, load_run
from conceptserve_train._training import Data
from ._build import Exported, Splits, build, checked_destination, model_name

_log = logging.getLogger(__name__)


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    precision: Precision = "fp32",
    data: Data | None = None,
    name: str | None = None,
    encoding: str | None = None,
) -> Exported:
    """Writes a training run as a bundle, which is served without PyTorch.

    Example:
        ```python
        print(export("runs/cells", "models/cells", precision="int8").parity)
        ```

    Args:
        run: A finished run, or its folder.
        out: The folder to write the bundle to.
        precision: "fp32"; "int8" for CPUs; or "fp16" for GPUs.
        data: A data folder or `Datasets`, to fit the guard and check on. By default the run's.
        name: What callers ask for. By default the name of `out`.
        encoding: That of the tables. By default the run's.

    Returns:
        Where the bundle is, and how it compares with PyTorch.

    Raises:
        ConceptError: If the run or data is unusable, or the bundle would not answer alike.
    """
    folder = checked_destination(out, precision)
    run = run if isinstance(run, Run) else load_run(run)
    _log.info("Exporting %s in %s.", run.path, precision)
    manifest = manifest_of(run, model_name(name, folder), precision)
    splits = splits_of(run, data, encoding)
    frozen = run._record.config.freeze_backbone
    network = with_extremity(run._network, splits.train)
    backbone = Backbone(network.backbone, manifest, splits.train, frozen=frozen)
    return build(network, manifest, backbone, splits).write(folder)


def manifest_of(run: Run, name: str, precision: Precision) -> Manifest:
    """Builds the manifest of a run's bundle, as far as the run decides it."""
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
    """Reads the training and validation splits of `data`, or of the run's own."""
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
        given, task = data.schema, record.task
        if (given.concepts, given.classes) != (task.concepts, task.classes):
            raise InvalidInputError("The Datasets' classes or concepts differ from the run's.")
        return Splits.of(data, record.preprocessing)
    encoding = encoding or record.config.encoding
    read = DataReader(record.task, record.feature_names, record.allow_missing, encoding)
    return Splits.of(read(Path(data)), record.preprocessing)
