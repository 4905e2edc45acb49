"""From a network in memory to a checked bundle in memory. Export, import and compare share this."""

import logging
from dataclasses import dataclass
from itertools import compress

import numpy as np
import onnx

from conceptserve_evaluate._answers import Encoded, completed
from conceptserve_export._graphs import Backbone, encoder_graph, head_graph, run_top, top_graph
from conceptserve_export._guard import (
    CorrectionEffect,
    EvidenceClassifier,
    ShiftScore,
    WithExtremity,
    choose_flagged_reliability,
    choose_head_weight,
    degraded,
    fit_evidence,
    measure_corrections,
)
from conceptserve_runtime._bundle import Bundle, Manifest
from conceptserve_runtime._common import Floats, PreconditionError
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._onnx import Graphs, cpu_session
from conceptserve_train._data import Samples
from conceptserve_train._runs import Network
from ._assemble import assemble, synthetic_inputs
from ._parity import Parity, measure_parity, require_parity
from ._rules import collect_rules

_log = logging.getLogger(__name__)
# Enough for the covariance of some hundred features, once it is shrunk.
_SHIFT_SAMPLES = 4000


@dataclass(frozen=True)
class Splits:
    """The data that the guard is fitted on and the bundle is checked on."""

    train: Samples
    val: Samples


@dataclass(frozen=True)
class Built:
    """A bundle that is not yet written, with its graphs loaded."""

    bundle: Bundle
    graphs: Graphs
    #: None without data.
    parity: Parity | None = None
    corrections: CorrectionEffect | None = None


def build(network: Network, manifest: Manifest, backbone: Backbone, data: Splits | None) -> Built:
    """With data, adds the guard and raises unless the bundle answers as PyTorch does."""
    network.eval()
    if data is None:
        return Built(*_assemble(network, manifest, backbone, top_graph(network, None), None))

    train = data.train if backbone.frozen else data.train.sample(_SHIFT_SAMPLES)
    train_h, val_h = backbone.for_statistics(train), backbone.as_exported(data.val)
    has_extremity = isinstance(network.backbone, WithExtremity)
    top = top_graph(network, ShiftScore(train_h, val_h, has_extremity=has_extremity))
    evidence = fit_evidence(manifest._plain(), data.train.concepts, data.train.labels)
    bundle, graphs = _assemble(network, manifest, backbone, top, evidence)

    top_session, engine = cpu_session(top.SerializeToString(), 1), Engine(graphs)
    encodings = run_top(top_session, val_h)
    _require_same_encoder(graphs, data.val, encodings)
    parity = measure_parity(network, backbone.in_pytorch(data.val), graphs, encodings, data.val)
    require_parity(parity, manifest.precision)

    val = _with_truth(engine, encodings, data.val)
    on_trial = [val]
    if manifest.preprocessing:
        spoiled = degraded(data.val)
        on_trial.append(
            _with_truth(engine, run_top(top_session, backbone.as_exported(spoiled)), spoiled)
        )
    reliability = choose_flagged_reliability(engine, on_trial)
    learned = {
        "flagged_reliability": reliability,
        "guard_head_weight": choose_head_weight(engine, encodings, data.val, reliability),
        "rules": collect_rules(network, manifest, train_h, train) if _has_rules(bundle) else (),
        "concept_columns": _concept_columns(network, manifest),
    }
    bundle = Bundle.seal(bundle.manifest.model_copy(update=learned), bundle.files)
    graphs.manifest = bundle.manifest
    corrections = measure_corrections(Engine(graphs), val)
    for warning in corrections.warnings:
        _log.warning("WARNING for %r: %s", manifest.name, warning)
    return Built(bundle, graphs, parity, corrections)


def _with_truth(engine: Engine, encodings: dict[str, Floats], samples: Samples) -> Encoded:
    return Encoded(completed(engine, encodings), samples.labels.numpy(), samples.concepts.numpy())


def _assemble(
    network: Network,
    manifest: Manifest,
    backbone: Backbone,
    top: onnx.ModelProto,
    evidence: EvidenceClassifier | None,
) -> tuple[Bundle, Graphs]:
    encoder, head = encoder_graph(backbone.graph, top), head_graph(network, evidence)
    return assemble(manifest, encoder, head, synthetic_inputs(manifest, network))


def _has_rules(bundle: Bundle) -> bool:
    return "rule_literals" in bundle.manifest.extras


def _concept_columns(network: Network, manifest: Manifest) -> dict[str, tuple[str, ...]]:
    masks = network.family.concept_columns()
    if masks is None or masks.shape[1] != len(manifest.feature_names):
        return {}
    rows = (tuple(compress(manifest.feature_names, mask)) for mask in masks.tolist())
    return dict(zip(manifest.concepts, rows, strict=True))


def _require_same_encoder(graphs: Graphs, val: Samples, encodings: dict[str, Floats]) -> None:
    """The encoder is measured in two halves, which saves a pass; whole, it must do the same."""
    whole = graphs.encode(next(val.batches(2)).numpy())
    for name, values in whole.items():
        if not np.allclose(values, encodings[name][: len(values)], 0.02, 0.02, equal_nan=True):
            raise PreconditionError(
                f"The bundle was not written: its encoder's {name} change with the batch.",
                reason="PARITY_FAILED",
            )
