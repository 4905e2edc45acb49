"""Reads a bundle and a data folder, encodes each input once, and measures."""

import math
import os
from pathlib import Path

from conceptserve_dataio import read_data_for
from conceptserve_evaluate._answering import as_trained
from conceptserve_evaluate._encoding import encode_batches
from conceptserve_evaluate._figures import Evaluation, measure
from conceptserve_runtime._bundle import read_bundle
from conceptserve_runtime._engine import Engine
from conceptserve_runtime._errors import InvalidInputError
from conceptserve_runtime._progress import track
from conceptserve_runtime._sessions import Device

_BATCH_SIZE = 64


def evaluate(
    bundle: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str = "test",
    seed: int = 0,
    device: Device = "auto",
) -> Evaluation:
    """Measures the bundle on one split of a data folder: "train", "val", "test" or "all".

    `seed` sets the order in which each sample's groups are corrected.
    """
    if seed < 0:
        raise InvalidInputError(f"The seed must be 0 or more, not {seed}.", field="seed")
    loaded = read_bundle(Path(bundle))
    manifest = loaded.manifest
    samples = read_data_for(data, manifest, manifest.feature_names).split(split)
    graphs = Engine(loaded, device).graphs

    batches = samples.input_batches(manifest.preprocessing, _BATCH_SIZE)
    batch_count = math.ceil(len(samples) / _BATCH_SIZE)
    encodings = encode_batches(graphs, track(batches, "Encoding", batch_count))
    return measure(
        as_trained(graphs), manifest, encodings, samples.labels, samples.concepts, seed=seed
    )
