"""Builds a checked bundle from a network. Export, import and wrap all end here."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import get_args

import onnx
import torch

from conceptserve_dataio import LabelledData
from conceptserve_dataio._datasets import Preparation
from conceptserve_evaluate._answers import Encoded, completed
from conceptserve_export import _guard
from conceptserve_export._graphs import (
    Backbone,
    Colours,
    add_heat_maps,
    encoder_graph,
    head_graph,
    run_top,
    top_graph,
)
from conceptserve_export._guard import (
    CorrectionEffect,
    EvidenceClassifier,
    MistakeReport,
    Novelty,
    Rejecting,
    Rejection,
    ShiftScore,
    WithExtremity,
)
from conceptserve_export._operating import (
    OperatingReport,
    Promises,
    feature_ranges,
    fitted_measures,
    keep_promises,
)
from conceptserve_runtime._bundle import (
    ENCODER_FILE,
    HEAD_FILE,
    SELFTEST_FILE,
    AllowedRange,
    Bundle,
    Manifest,
    Precision,
    check_destination,
    is_archive,
    write_bundle,
)
from conceptserve_runtime._common import Floats, InvalidInputError, quoted
from conceptserve_runtime._decision import Engine, task_of
from conceptserve_runtime._inputs import InputKind, input_kind
from conceptserve_runtime._onnx import (
    HEAD_INPUTS,
    HEAD_OUTPUTS,
    Graphs,
    cpu_session,
    record_selftest,
)
from conceptserve_train import Datasets
from conceptserve_train._backbones import WithRowBackbone
from conceptserve_train._data import Samples
from conceptserve_train._families import Batch
from conceptserve_train._runs import Network
from conceptserve_train._training import TrainingData
from . import _parity
from ._checks import check_concepts
from ._parity import Parity
from ._rules import collect_rules

_log = logging.getLogger(__name__)
# Enough for the covariance of some hundred features, once it is shrunk.
_SHIFT_SAMPLES = 4000
_COLOUR_SAMPLES = 400
# On each output, by its size. GPUs multiply float32 in TF32; fp16 and int8 round differently from
# one kernel to the next, and a deep network amplifies that. A wrong kernel is off by far more.
_SELFTEST_TOLERANCE = {"fp32": 0.02, "fp16": 0.05, "int8": 0.15}


@dataclass(frozen=True)
class Splits:
    """The data that the guard is fitted on and the bundle is checked on."""

    train: Samples
    val: Samples
    #: The files that their kind of input needs, which go into the bundle.
    files: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        data: LabelledData | Datasets,
        preparation: Preparation,
        more: dict[Path, LabelledData] | None = None,
    ) -> "Splits":
        """Takes the training and validation splits of `data`, and of any `more` folders."""
        source = TrainingData(data, more=more or {})
        files = preparation.files if isinstance(preparation, InputKind) else {}
        return cls(source.samples("train", preparation), source.samples("val", preparation), files)


@dataclass(frozen=True)
class Exported:
    """A bundle that was written, and how it compares with PyTorch.

    Attributes:
        path: The bundle's folder, or its `.zip`.
        parity: Its scores and logits beside PyTorch's. Print it for a table.
        corrections: What right corrections do to the validation accuracy; None without data.
        decisions: How its thresholds and referral do on validation data; None without data.
        mistakes: With `detect_mistakes`, how well it does, beside the label's confidence.
        precision: The backbone's.
        milliseconds: With the precision "auto", the backbone's time for one input in each
            precision that was tried.
    """

    path: Path
    parity: Parity
    corrections: CorrectionEffect | None = None
    decisions: OperatingReport | None = None
    mistakes: MistakeReport | None = None
    precision: Precision = "fp32"
    milliseconds: Mapping[Precision, float] = field(default_factory=dict)


def checked_destination(
    out: str | os.PathLike[str], precision: str = "fp32", known: Sequence[str] = get_args(Precision)
) -> Path:
    """Returns the bundle's folder, after the checks that need not wait for the build."""
    if precision not in known:
        listed = f"{', '.join(known[:-1])} or {known[-1]}"
        raise InvalidInputError(f"The precision is {listed}, not {quoted(precision)}.")
    check_destination(folder := Path(out))
    return folder


def build(
    network: Network,
    manifest: Manifest,
    backbone: Backbone,
    data: Splits | None,
    folder: Path,
    promises: Promises | None = None,
    allowed: Mapping[str, AllowedRange] | None = None,
    *,
    detect_mistakes: bool = False,
) -> Exported:
    """Writes a bundle, with a guard if there is data. Raises unless it answers as PyTorch does."""
    network.eval()
    if data is None:
        bundle, graphs = _assemble(network, manifest, backbone, top_graph(network, None), None)
        parity = _parity.check_on_synthetic_inputs(network, graphs)
        write_bundle(bundle, folder)
        return Exported(folder, parity, precision=manifest.precision)

    if manifest.feature_names:
        ranges = feature_ranges(manifest.feature_names, data.train.features(), allowed or {})
        manifest = manifest.model_copy(update={"feature_ranges": ranges})
    train = data.train if backbone.frozen else data.train.sample(_SHIFT_SAMPLES)
    train_h, val_h = backbone.for_statistics(train), backbone.as_exported(data.val)
    has_extremity = isinstance(network.backbone, WithExtremity)
    # A row beside another input is watched by its ranges, and the scores are of that input alone.
    of_row = network.backbone.join.width if isinstance(network.backbone, WithRowBackbone) else 0
    shift = ShiftScore(train_h, val_h, has_extremity=has_extremity, unwatched=of_row)
    novelty = None
    if manifest.preprocessing:  # In a table, a row between the classes is a risk and no stranger.
        strangers = backbone.as_exported(_guard.strangers(_in_strata(manifest, data.train)))
        strata = _in_strata(manifest, train).labels
        novelty = Novelty(network, train_h, strata, strangers, val_h, shift(val_h)[0], shift.width)
    family, mistakes = network.family, None
    rejection = Rejection(network.neck, family, val_h) if isinstance(family, Rejecting) else None
    if detect_mistakes:
        judged = Batch.of(network.neck(val_h), data.val.concepts, data.val.labels)
        mistakes = _guard.remember_mistakes(family, judged, shift(val_h)[1])
    top = top_graph(network, shift, novelty, rejection, mistakes)
    evidence = _guard.fit_evidence(manifest._plain(), data.train, network.family)
    pictures = data.train.sample(_COLOUR_SAMPLES) if manifest.preprocessing else None
    colours = Colours.of(pictures.stack(range(len(pictures))).numpy()) if pictures else None
    bundle, graphs = _assemble(network, manifest, backbone, top, evidence, colours, data.files)

    top_session, engine = cpu_session(top.SerializeToString(), 1), Engine(graphs)
    encodings = run_top(top_session, val_h)
    _parity.require_same_encoder(graphs, data.val, encodings)
    trained_h = backbone.in_pytorch(data.val)
    parity = _parity.measure_parity(network, trained_h, graphs, encodings, data.val)
    _parity.require_parity(parity, manifest.precision, sampled=family._averages_samples)

    def with_truth(outputs: dict[str, Floats], samples: Samples) -> Encoded:
        return Encoded(completed(engine, outputs), samples.labels.numpy(), samples.concepts.numpy())

    if manifest.feature_names:
        encodings = engine.with_ranges(encodings, data.val.features())
    val = with_truth(encodings, data.val)
    checked = [val]
    if worse := _guard.degraded(data.val, graphs.input):
        checked.append(with_truth(run_top(top_session, backbone.as_exported(worse)), worse))
    reliability = _guard.choose_flagged_reliability(engine, checked)
    has_rules = "rule_literals" in bundle.manifest.extras
    learned = {
        "flagged_reliability": reliability,
        "guard_head_weight": _guard.choose_head_weight(engine, encodings, data.val, reliability),
        "rules": collect_rules(network, manifest, train_h, train) if has_rules else (),
        "measured": fitted_measures(manifest, val, allowed or {}),
        "concept_columns": _concept_columns(network, manifest),
        **network.family._manifest_fields(manifest),
        **check_concepts(
            network,
            manifest,
            torch.cat([train_h, val_h]),
            torch.cat([train.concepts, data.val.concepts]),
            torch.cat([data.train.concepts, data.val.concepts]),
        ),
    }
    graphs.manifest = bundle.manifest.model_copy(update=learned)
    corrections = _guard.measure_corrections(engine := Engine(graphs), val)
    manifest, decisions = keep_promises(engine, val, promises or Promises())
    report = mistakes.report if mistakes else None
    for warning in (w for part in (corrections, decisions, report) if part for w in part.warnings):
        _log.warning("WARNING for %r: %s", manifest.name, warning)
    write_bundle(Bundle.seal(manifest, bundle.files), folder)
    return Exported(folder, parity, corrections, decisions, report, manifest.precision)


def _in_strata(manifest: Manifest, samples: Samples) -> Samples:
    """Gives the samples one class each, whatever the task."""
    strata = task_of(manifest).strata(samples.labels.numpy())
    return replace(samples, labels=torch.from_numpy(strata))


def _assemble(
    network: Network,
    manifest: Manifest,
    backbone: Backbone,
    top: onnx.ModelProto,
    evidence: EvidenceClassifier | None,
    colours: Colours | None = None,
    input_files: Mapping[str, bytes] | None = None,
) -> tuple[Bundle, Graphs]:
    """Puts graphs, manifest and self-test together. Also returns the graphs, loaded."""
    encoder, head = encoder_graph(backbone.graph, top), head_graph(network, evidence)
    declared = (*encoder.graph.output, *head.graph.input, *head.graph.output)
    extras = [value.name for value in declared if value.name not in (*HEAD_INPUTS, *HEAD_OUTPUTS)]
    if input_kind(manifest).has_occlusions or add_heat_maps(encoder):
        extras.append("heat_maps")
    if manifest.captioner:
        extras.append("captioner")
    if colours:
        colours.store_in(encoder)
    tolerance = _SELFTEST_TOLERANCE[manifest.precision]
    manifest = manifest.model_copy(
        update={"extras": tuple(extras), "selftest_tolerance": tolerance}
    )
    files = {ENCODER_FILE: encoder.SerializeToString(), HEAD_FILE: head.SerializeToString()}
    files |= input_files or {}
    graphs = Graphs(Bundle(manifest, files))
    selftest = record_selftest(graphs, _parity.synthetic_inputs(graphs.input, network))
    return Bundle.seal(manifest, {**files, SELFTEST_FILE: selftest}), graphs


def _concept_columns(network: Network, manifest: Manifest) -> dict[str, tuple[str, ...]]:
    masks = network.family.concept_columns()
    if masks is None or masks.shape[1] != len(manifest.feature_names):
        return {}
    rows = (tuple(compress(manifest.feature_names, mask)) for mask in masks.tolist())
    return dict(zip(manifest.concepts, rows, strict=True))


def model_name(name: str | None, folder: Path) -> str:
    """Returns `name`, or else the folder's: `cells`, for `cells`, `cells/2` and `cells.zip`."""
    folder = folder.resolve().with_suffix("") if is_archive(folder) else folder.resolve()
    is_version = re.fullmatch(r"v?\d+", folder.name) and folder.parent.name
    return (name or (folder.parent.name if is_version else folder.name))[:200]
