"""From a network in memory to a checked bundle in memory. Export, import and compare share this."""

from dataclasses import dataclass

import numpy as np

from conceptserve_export._assemble import assemble, synthetic_inputs
from conceptserve_export._backbone import Backbone
from conceptserve_export._encoder import encoder_graph, run_top, top_graph
from conceptserve_export._evidence import fit_evidence
from conceptserve_export._head import head_graph
from conceptserve_export._head_weight import choose_head_weight
from conceptserve_export._parity import Parity, measure_parity, require_parity
from conceptserve_export._shift_score import ShiftScore
from conceptserve_runtime._arrays import Floats
from conceptserve_runtime._bundle import Bundle
from conceptserve_runtime._errors import PreconditionError
from conceptserve_runtime._graphs import Graphs
from conceptserve_runtime._manifest import Manifest
from conceptserve_runtime._sessions import cpu_session
from conceptserve_train._network import Network
from conceptserve_train._samples import Samples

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
    parity: Parity | None


def build(network: Network, manifest: Manifest, backbone: Backbone, data: Splits | None) -> Built:
    """With data, adds the guard and raises unless the bundle answers as PyTorch does."""
    network.eval()
    shift = evidence = val_h = None
    if data:
        val_h = backbone.as_exported(data.val)
        train = data.train if backbone.frozen else data.train.sample(_SHIFT_SAMPLES)
        shift = ShiftScore(backbone.for_statistics(train), val_h)
        evidence = fit_evidence(manifest._task(), data.train.concepts, data.train.labels)

    top = top_graph(network, shift)
    encoder, head = encoder_graph(backbone.graph, top), head_graph(network, evidence)
    bundle, graphs = assemble(manifest, encoder, head, synthetic_inputs(manifest, network))
    if data is None or val_h is None:
        return Built(bundle, graphs, None)

    encodings = run_top(cpu_session(top.SerializeToString(), 1), val_h)
    _require_same_encoder(graphs, data.val, encodings)
    parity = measure_parity(network, backbone.in_pytorch(data.val), graphs, encodings, data.val)
    require_parity(parity, manifest.precision)
    weight = choose_head_weight(graphs, encodings, data.val)
    bundle = Bundle.seal(
        bundle.manifest.model_copy(update={"guard_head_weight": weight}), bundle.files
    )
    graphs.manifest = bundle.manifest
    return Built(bundle, graphs, parity)


def _require_same_encoder(graphs: Graphs, val: Samples, encodings: dict[str, Floats]) -> None:
    """The encoder is measured in two halves, which saves a pass; whole, it must do the same."""
    whole = graphs.encode(next(val.batches(2)).numpy())
    for name, values in whole.items():
        if not np.allclose(values, encodings[name][: len(values)], 0.02, 0.02, equal_nan=True):
            raise PreconditionError(
                f"The bundle was not written: its encoder's {name} change with the batch.",
                reason="PARITY_FAILED",
            )
