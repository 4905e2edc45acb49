"""From a run to a bundle."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from conceptserve_dataio import read_data_for
from conceptserve_export._assemble import assemble, model_name, synthetic_inputs
from conceptserve_export._graphs import backbone_graph, encoder_graph, head_graph
from conceptserve_export._parity import Parity, measure_parity, require_parity
from conceptserve_export._precision import to_fp16, to_int8
from conceptserve_runtime._arrays import Inputs
from conceptserve_runtime._bundle import check_destination, write_bundle
from conceptserve_runtime._errors import InvalidInputError, NotFoundError, quoted
from conceptserve_runtime._manifest import Manifest, Precision
from conceptserve_train import Datasets, Run, load_run
from conceptserve_train._samples import Samples
from conceptserve_train._source import Data, Source

_log = logging.getLogger(__name__)
_CALIBRATION_SAMPLES = 256
_CALIBRATION_BATCH = 8


@dataclass(frozen=True)
class Exported:
    """A bundle that was written, and how it compares with PyTorch."""

    path: Path
    parity: Parity


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    precision: Precision = "fp32",
    data: Data | None = None,
    name: str | None = None,
) -> Exported:
    """Writes the run as a bundle, or raises if the bundle would not answer as PyTorch does.

    `data` defaults to the run's. `name`, which callers ask for, defaults to that of `out`.
    """
    if precision not in get_args(Precision):
        raise InvalidInputError(f"The precision is fp32, fp16 or int8, not {quoted(precision)}.")
    check_destination(folder := Path(out))
    run = run if isinstance(run, Run) else load_run(run)
    record, network = run._record, run._network.eval()
    source = _source(run, data)
    manifest = Manifest(
        **record.task.model_dump(),
        name=model_name(name, folder),
        family=record.config.family,
        precision=precision,
        preprocessing=record.preprocessing,
        feature_names=record.feature_names,
    )
    val = source.samples("val", record.preprocessing)

    _log.info("Exporting %s in %s.", run.path, precision)
    backbone = backbone_graph(network, manifest.input_name, record.blank_inputs(2))
    if precision == "fp16":
        backbone = to_fp16(backbone)
    elif precision == "int8":
        backbone = to_int8(backbone, _calibration(source.samples("train", record.preprocessing)))
    encoder, head = encoder_graph(network, backbone), head_graph(network)
    bundle, graphs = assemble(manifest, encoder, head, synthetic_inputs(manifest, network))

    parity = measure_parity(network, graphs, val)
    require_parity(parity, precision)
    write_bundle(bundle, folder)
    return Exported(folder, parity)


def _source(run: Run, data: Data | None) -> Source:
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
    return Source(read_data_for(Path(data), record.task, record.feature_names))


def _calibration(train: Samples) -> Iterator[Inputs]:
    """A random draw: the first rows of a sorted file would all be of one class."""
    chosen = np.random.default_rng(0).permutation(len(train))[:_CALIBRATION_SAMPLES].tolist()
    for start in range(0, len(chosen), _CALIBRATION_BATCH):
        yield train.stack(chosen[start : start + _CALIBRATION_BATCH]).numpy()
