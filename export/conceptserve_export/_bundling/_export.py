"""Exports a training run: finds its data, and builds its bundle in the precision asked for."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from conceptserve_dataio._datasets import read_data_to_measure
from conceptserve_export import _guard
from conceptserve_export._captioner import captioner_files
from conceptserve_export._graphs import Backbone
from conceptserve_export._operating import Promises
from conceptserve_runtime._bundle import Captioning, Control, Manifest, Precision
from conceptserve_runtime._common import InvalidInputError, NotFoundError
from conceptserve_runtime._decision import task_of
from conceptserve_train import Datasets, Run, load_run
from conceptserve_train._training import Data, folders_of
from ._build import Exported, Splits, build, checked_destination, model_name
from ._fastest import build_fastest

_log = logging.getLogger(__name__)
_SHARED_WITH_DATA = ("concepts", "classes", "task", "measured")

AskedPrecision = Literal[Precision, "auto"]


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    precision: AskedPrecision = "fp32",
    data: Data | None = None,
    name: str | None = None,
    encoding: str | None = None,
    sensitivity: Mapping[str, float] | None = None,
    max_error: float | None = None,
    detect_mistakes: bool = False,
) -> Exported:
    """Writes a training run as a bundle, which is served without PyTorch.

    Example:
        ```python
        print(export("runs/cells", "models/cells", precision="int8").parity)
        ```

    Args:
        run: A finished run, or its folder.
        out: The folder to write the bundle to, or a file that ends in `.zip`.
        precision: "fp32"; "int8" for CPUs; "fp16" for GPUs; or "auto", the fastest on this machine
            that answers alike.
        data: Data folders or `Datasets`, to fit the guard and check on. By default the run's.
        name: What callers ask for. By default the name of `out`.
        encoding: That of the tables. By default the run's.
        sensitivity: For a class, the share of its cases that `decision` must find.
        max_error: The error rate to stay within, by referring the least certain decisions.
        detect_mistakes: Whether replies flag inputs that are like the validation inputs with a
            wrong label. The bundle then holds the embeddings of those.

    Returns:
        Where the bundle is, and how it compares with PyTorch.

    Raises:
        ConceptError: If the run or data is unusable, the bundle would not answer alike, or the
            validation data cannot support `sensitivity`, `max_error` or `detect_mistakes`.
    """
    folder = checked_destination(out, precision, get_args(AskedPrecision))
    run = run if isinstance(run, Run) else load_run(run)
    promises = Promises.checked(run._record.task, sensitivity, max_error)
    if detect_mistakes:
        task_of(run._record.task).require_one_class("--detect-mistakes", "Leave it out.")
    _log.info("Exporting %s in %s.", run.path, precision.replace("auto", "the fastest precision"))
    name = model_name(name, folder)
    return export_run(
        run,
        folder,
        name,
        precision,
        data,
        encoding,
        promises=promises,
        with_captioner=True,
        detect_mistakes=detect_mistakes,
    )


def export_run(
    run: Run,
    folder: Path,
    name: str,
    precision: AskedPrecision,
    data: Data | None,
    encoding: str | None = None,
    make_backbone: Callable[..., Backbone] = Backbone,
    promises: Promises | None = None,
    *,
    with_captioner: bool = False,
    detect_mistakes: bool = False,
) -> Exported:
    """Does the work of `export`. With `make_backbone`, several runs can share one backbone."""
    record, report = run._record, run.metrics.get("without_labels")
    captioner = record.captioner if with_captioner else None
    manifest = Manifest(
        **record.task.model_dump(),
        name=name,
        family=record.config.family,
        precision="fp32" if precision == "auto" else precision,
        **run._input.fields,
        captioner=captioner and _without_its_folder(captioner),
        stable_splits=record.stable_splits,
        control=report and Control.model_validate(report, extra="ignore"),
    )
    source = _own_data(run) if data is None else data
    if not isinstance(source, Datasets):
        encoding = encoding or record.config.encoding
        read = partial(read_data_to_measure, model=manifest, encoding=encoding)
        first, *others = folders_of(source)
        splits = Splits.of(read(first), run._input, {path: read(path) for path in others})
    elif all(getattr(source.schema, part) == getattr(manifest, part) for part in _SHARED_WITH_DATA):
        splits = Splits.of(source, run._input)
    else:
        raise InvalidInputError("The Datasets' classes or concepts differ from the run's.")
    if captioner:
        splits = replace(splits, files={**splits.files, **captioner_files(captioner)})
    network = _guard.with_extremity(run._network, splits.train)
    frozen = record.config.freeze_backbone
    backbone = make_backbone(network.backbone, manifest, splits.train, frozen=frozen)

    def build_from(chosen: Backbone) -> Exported:
        stated = manifest.model_copy(update={"precision": chosen.precision})
        checks = promises, record.ranges
        return build(
            network, stated, chosen, splits, folder, *checks, detect_mistakes=detect_mistakes
        )

    if precision == "auto":
        return build_fastest(backbone, run._input.parts[0], splits.train, build_from)
    return build_from(backbone)


def _without_its_folder(captioner: Captioning) -> Captioning:
    """A bundle names no path of the machine that made it."""
    path = Path(captioner.model)
    return captioner.model_copy(update={"model": path.name} if path.is_absolute() else {})


def _own_data(run: Run) -> Data:
    if run._datasets:
        return run._datasets
    folders = [run._record.data, *run._record.more_data]
    for folder in folders:
        if folder is None or not folder.exists():
            raise NotFoundError(
                f"Export checks the bundle on validation data, and the data of {run.path} "
                f"({folder or 'Datasets, from Python'}) is not at hand. Give it with --data.",
                reason="DATA_MISSING",
            )
    return list(filter(None, folders))
