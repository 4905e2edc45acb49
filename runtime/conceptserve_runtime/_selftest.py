"""A bundle's self-test: synthetic inputs with the answers that they gave at export."""

import io
from collections.abc import Mapping

import numpy as np

from conceptserve_runtime._arrays import Floats, Inputs, softmax
from conceptserve_runtime._errors import BundleError
from conceptserve_runtime._graphs import Graphs

_HEAD_TOLERANCE = 1e-3


def record_selftest(graphs: Graphs, inputs: Inputs) -> bytes:
    """The content of `selftest.npz`. `inputs` must be synthetic: a bundle holds no one's data."""
    encoded = graphs.encode(inputs)
    random = np.random.default_rng(0)
    shape = encoded["concept_probs"].shape
    feed = {
        "concept_probs": encoded["concept_probs"],
        "context": encoded["context"],
        "mask": (random.random(shape) < 0.5).astype(np.float32),
        "values": random.integers(0, 2, shape).astype(np.float32),
    }
    arrays = {"inputs": inputs, "logits": graphs.head(feed)["logits"], **feed}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def replay_selftest(graphs: Graphs, selftest: bytes) -> dict[str, int]:
    """Raises unless both graphs give the stored answers. Returns each encoder output's size."""
    manifest = graphs.manifest
    try:
        with np.load(io.BytesIO(selftest), allow_pickle=False) as archive:
            stored = dict(archive)
        encoded = graphs.encode(stored.pop("inputs"))
        expected_logits = stored.pop("logits")
        logits = graphs.head(stored)["logits"]
        errors = {
            "encoder": (encoded["concept_probs"] - stored["concept_probs"]),
            "head": softmax(logits) - softmax(expected_logits),
        }
    except Exception as error:  # NumPy's, zipfile's and ONNX Runtime's share no base class.
        raise BundleError(
            f"The self-test of {manifest.name!r} cannot run on {graphs.device}: {error}",
            reason="SELFTEST_FAILED",
        ) from error
    _check_sizes(graphs, encoded, logits)

    for graph, tolerance in (("encoder", manifest.selftest_tolerance), ("head", _HEAD_TOLERANCE)):
        if not (worst := float(np.abs(errors[graph]).max())) <= tolerance:
            raise BundleError(
                f"{manifest.name!r} fails its self-test on {graphs.device}: a probability from "
                f"the {graph} is off by {worst:.3g}, and {tolerance:g} is allowed. "
                "Try another device, or export it in another precision.",
                reason="SELFTEST_FAILED",
            )
    return {name: values[0].size for name, values in encoded.items()}


def _check_sizes(graphs: Graphs, encoded: Mapping[str, Floats], logits: Floats) -> None:
    manifest = graphs.manifest
    checks = [
        ("concepts", len(manifest.concepts), encoded["concept_probs"].shape[1]),
        ("classes", len(manifest.classes), logits.shape[1]),
    ]
    if manifest.preprocessing:
        size = [manifest.preprocessing.height, manifest.preprocessing.width, 3]
    else:
        size = [len(manifest.feature_names)]
    for what, named, real in [*checks, ("as the input's shape", size, graphs.input_shape)]:
        if named != real:
            raise BundleError(
                f"The manifest of {manifest.name!r} is damaged: it gives {named} {what}, "
                f"and the graphs have {real}."
            )
