"""`adapt`: from a bundle and a new site's confirmed cases to a bundle for both sites."""

import io
import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import TEST, texts_of
from conceptserve_dataio._datasets import read_data_to_measure
from conceptserve_export._bundling import checked_destination
from conceptserve_export._graphs import Colours, split_encoder
from conceptserve_runtime._bundle import (
    ENCODER_FILE,
    SELFTEST_FILE,
    Bundle,
    Manifest,
    read_bundle,
    write_bundle,
)
from conceptserve_runtime._common import (
    Floats,
    Indices,
    InvalidInputError,
    PreconditionError,
    usable_cpus,
)
from conceptserve_runtime._decision import Engine, task_of
from conceptserve_runtime._inputs import input_kind
from conceptserve_runtime._onnx import Graphs, cpu_session, record_selftest
from conceptserve_train._runs import blank_inputs
from ._encoder import adapted_encoder, typical_features
from ._features import SiteFeatures
from ._fitting import FOLDS, Cases, Fit, Top, brier_errors, fit, joined
from ._layers import Home
from ._pictures import picture_matches
from ._report import Adapted, figures_of, warnings_of

_log = logging.getLogger(__name__)
_LEAST_SUBJECTS = 2 * FOLDS
_MOST_CASES = 2000


def adapt(
    bundle: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    encoding: str | None = None,
) -> Adapted:
    """Fits a bundle to a new site from a few dozen confirmed cases, without training its backbone.

    Example:
        ```python
        print(adapt("models/cells/1", "data/other-lab", "models/cells/2"))
        ```

    Args:
        bundle: The bundle to start from. It is left as it is.
        data: A data folder of the site's cases. It needs no concepts. Its `test` rows are not used.
        out: The folder, or `.zip`, to write the new bundle to.
        encoding: That of the table.

    Returns:
        Where the bundle is, and the figures before and after.

    Raises:
        ConceptError: If the bundle has no guard, or the data is unusable, too small or too large.
    """
    folder = checked_destination(out)
    if folder.resolve() == Path(bundle).resolve():
        raise InvalidInputError(
            f"{folder} is the bundle to adapt, and is kept as it is. Choose another --out.",
            reason="OUTPUT_EXISTS",
        )
    original = read_bundle(Path(bundle))
    manifest, encoder = original.manifest, onnx.load_from_string(original.files[ENCODER_FILE])
    task_of(manifest).require_one_class("`adapt`", "Use `train --from` with the site's cases.")
    if len((kind := input_kind(manifest)).parts) > 1:
        raise PreconditionError(
            f"`adapt` does not work for a model of {kind.noun}. Continue its run instead, with "
            "`conceptserve train OLD NEW --from RUN`.",
            reason="INPUT_UNSUPPORTED",
        )
    typical, whiten = typical_features(encoder)
    confirmed, subjects = _confirmed_cases(Path(data), manifest, encoding)
    backbone, top_graph = split_encoder(original.files[ENCODER_FILE])
    top = Top(Engine(original, "cpu"), cpu_session(top_graph, 1))

    inputs, matches = confirmed.load_inputs(top.engine.input), []
    if home_colours := Colours.stored_in(encoder):
        site_colours = Colours.of(inputs.astype(np.uint8, copy=False))
        matches = picture_matches(site_colours, home_colours, inputs.shape[1:3])
    site = SiteFeatures(
        cpu_session(backbone, usable_cpus()), top.engine.input, inputs, matches, Path(data)
    )
    levels = manifest.levels(confirmed.concepts)
    cases = Cases(site.plain[0][None], confirmed.labels, levels, subjects)
    errors = np.stack([brier_errors(top.probabilities(top.encode(h)), cases) for h in site.plain])
    width = site.plain[0].shape[1]
    padded = np.pad(typical, ((0, 0), (0, width - typical.shape[1])))
    home = Home(typical, top.probabilities(top.encode(padded)).argmax(axis=1), whiten)

    def fit_on(rows: Indices) -> tuple[int, Fit]:
        # The way that the model does best on by itself. So few cases cannot judge every pairing.
        way = int(errors[:, rows].sum(axis=1).argmin())
        return way, fit(top, home, replace(cases, features=site.views(way)).take(rows))

    def outputs_of(fitted: Fit, h: Floats) -> dict[str, Floats]:
        graph = adapted_encoder(
            onnx.load_from_string(top_graph), fitted.layer, width, fitted.offsets
        )
        return Top(top.engine, cpu_session(graph.SerializeToString(), 1)).encode(h)

    held_out, order = [], []
    for fitted_on, tested in cases.folds():
        way, fitted = fit_on(fitted_on)
        held_out.append(outputs_of(fitted, site.plain[way][tested]))
        order.append(tested)
    tested_cases = cases.take(np.concatenate(order))
    both = top.encode(tested_cases.features[0]), joined(held_out)
    figures = figures_of(top.engine, [top.with_truth(each, tested_cases) for each in both])

    way, fitted = fit_on(np.arange(len(confirmed)))
    matching = (match, blank_inputs(manifest)) if (match := site.ways[way]) else None
    encoder = adapted_encoder(encoder, fitted.layer, width, fitted.offsets, matching)
    write_bundle(_with_encoder(original, encoder), folder)
    warnings = warnings_of(manifest, cases.labels, figures)
    for warning in warnings:
        _log.warning("WARNING for %r: %s", manifest.name, warning)
    return Adapted(folder, len(confirmed), figures, warnings)


def _confirmed_cases(
    folder: Path, manifest: Manifest, encoding: str | None
) -> tuple[LabelledData, Indices]:
    """The rows to use, and a number for each row's subject."""
    data = read_data_to_measure(folder, manifest, encoding)
    if data._table.find("split"):
        data = data.take(np.flatnonzero(data._splits != TEST))
    named = texts_of(data._table.find("subject"))
    keys = [(named and named[row]) or f"\0{row}" for row in data._rows.tolist()]
    subjects = np.unique(keys, return_inverse=True)[1]
    if (count := len(set(keys))) < _LEAST_SUBJECTS:
        raise InvalidInputError(
            f"{folder} has confirmed cases of {count} subjects, outside any test split. Adapting "
            f"needs {_LEAST_SUBJECTS} or more, and does well from about 30.",
            reason="TOO_FEW_CASES",
        )
    if len(data) > _MOST_CASES:
        raise InvalidInputError(
            f"{folder} has {len(data)} cases, and adapting takes {_MOST_CASES} at most. With so "
            "many, `conceptserve train OLD NEW --from RUN` does better.",
            reason="TOO_MANY_CASES",
        )
    return data, subjects


def _with_encoder(original: Bundle, encoder: onnx.ModelProto) -> Bundle:
    files = {**original.files, ENCODER_FILE: encoder.SerializeToString()}
    with np.load(io.BytesIO(files[SELFTEST_FILE]), allow_pickle=False) as selftest:
        graphs = Graphs(Bundle(original.manifest, files))
        files[SELFTEST_FILE] = record_selftest(graphs, selftest["inputs"])
    return Bundle.seal(original.manifest, files)
