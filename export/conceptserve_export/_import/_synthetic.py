"""Checks a bundle against PyTorch where there is no data."""

from dataclasses import replace

import numpy as np
import torch

from conceptserve_export._bundling import Parity, measure_parity, require_parity, synthetic_inputs
from conceptserve_runtime._common import PreconditionError
from conceptserve_runtime._onnx import Graphs
from conceptserve_train._data import Samples
from conceptserve_train._runs import Network


@torch.no_grad()
def check_on_synthetic_inputs(network: Network, graphs: Graphs) -> Parity:
    """Raises unless both answer alike, with random corrections. There is no truth, so no score."""
    manifest = graphs.manifest
    inputs = synthetic_inputs(manifest, network)
    draws = np.random.default_rng(0).integers(0, 2, (len(inputs), len(manifest.concepts)))
    labels = torch.zeros(len(inputs), dtype=torch.int64)
    samples = Samples(inputs.__getitem__, torch.tensor(draws, dtype=torch.float32), labels)

    h, encodings = network.backbone(torch.tensor(inputs)), graphs.encode(inputs)
    parity = replace(measure_parity(network, h, graphs, encodings, samples), scores={})
    require_parity(parity, manifest.precision)
    expected = network.family.encode(network.neck(h))[0].numpy()
    if (worst := np.abs(expected - encodings["concept_probs"]).max()) > manifest.selftest_tolerance:
        raise PreconditionError(
            f"The bundle was not written: in {manifest.precision}, a concept's probability differs "
            f"from PyTorch's by {worst:.2g}. Import in a higher precision.",
            reason="PARITY_FAILED",
        )
    return parity
