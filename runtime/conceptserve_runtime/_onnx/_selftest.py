"""A bundle's self-test: synthetic inputs with the answers that they gave at export."""

import io
from collections.abc import Callable, Mapping

import numpy as np

from conceptserve_runtime._bundle import SELFTEST_FILE, Bundle
from conceptserve_runtime._common import BundleError, Floats, Indices, Inputs
from ._graphs import HEAD_INPUTS, Graphs

#: A task's link function: from the head's logits to what a caller is told.
Link = Callable[[Floats], Floats]

_HEAD_TOLERANCE = 1e-3


def record_selftest(graphs: Graphs, inputs: Inputs) -> bytes:
    """Makes `selftest.npz`. `inputs` must be synthetic, since a bundle holds no one's data."""
    encoded = graphs.encode(inputs)
    random = np.random.default_rng(0)
    shape = encoded["concept_probs"].shape
    arrays = encoded | {
        "mask": (random.random(shape) < 0.5).astype(np.float32),
        "values": random.integers(0, 2, shape).astype(np.float32),
    }
    buffer = io.BytesIO()
    logits = _logits(graphs, arrays)
    np.savez_compressed(buffer, allow_pickle=False, inputs=inputs, logits=logits, **arrays)
    return buffer.getvalue()


def replay_selftest(graphs: Graphs, bundle: Bundle, link: Link) -> dict[str, int]:
    """Raises unless both graphs give the stored answers. Returns each encoder output's size."""
    manifest = graphs.manifest
    try:
        with np.load(io.BytesIO(bundle.files[SELFTEST_FILE]), allow_pickle=False) as archive:
            stored = dict(archive)
        graphs.input.check(stored["inputs"])
        rows, encoded = _encode_at_each_size(graphs, stored["inputs"])
        logits = _logits(graphs, stored)
        if graphs.device != "cpu" and not encoded.keys() <= stored.keys():
            # Format 1 stored no shift score.
            stored = Graphs(bundle).encode(stored["inputs"]) | stored
        head_error = np.abs(link(logits) - link(stored["logits"])).max()
        checks = [("a probability from the head", head_error, _HEAD_TOLERANCE)]
        for name, error in _encoder_errors(graphs, encoded, stored, rows).items():
            checks.append((f"`{name}` from the encoder", error, manifest.selftest_tolerance))
    except Exception as error:  # NumPy's, zipfile's and ONNX Runtime's share no base class.
        raise BundleError(
            f"The self-test of {manifest.name!r} cannot run on {graphs.device}: {error}",
            reason="SELFTEST_FAILED",
        ) from error
    _check_sizes(graphs, encoded, logits)

    for what, worst, tolerance in checks:
        if not worst <= tolerance:
            raise BundleError(
                f"{manifest.name!r} fails its self-test on {graphs.device}: {what} is off by "
                f"{worst:.3g}, and {tolerance:g} is allowed. "
                "Try another device, or export it in another precision.",
                reason="SELFTEST_FAILED",
            )
    return {name: values[0].size for name, values in encoded.items()}


def output_error(actual: Floats, expected: Floats) -> float:
    """The largest difference, as a share of the largest expected value if that is above 1."""
    return float(np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1))


def _encode_at_each_size(graphs: Graphs, inputs: Inputs) -> tuple[Indices, dict[str, Floats]]:
    """Which input each row is, and the outputs of all the batches, joined."""
    batches = [np.arange(size) % len(inputs) for size in {len(inputs), *graphs.batch_sizes}]
    parts = [graphs.encode(inputs[rows]) for rows in batches]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(batches), joined


def _encoder_errors(
    graphs: Graphs, encoded: dict[str, Floats], stored: Mapping[str, np.ndarray], rows: Indices
) -> dict[str, float]:
    """The worst of each output, and of the logits that follow from them."""
    expected = {name: values[rows] for name, values in stored.items() if name != "inputs"}
    actual = encoded | {"logits": _logits(graphs, expected | encoded)}
    return {name: output_error(actual[name], expected[name]) for name in actual if name in expected}


def _logits(graphs: Graphs, arrays: Mapping[str, np.ndarray]) -> Floats:
    return graphs.head({name: arrays[name] for name in HEAD_INPUTS})["logits"]


def _check_sizes(graphs: Graphs, encoded: Mapping[str, Floats], logits: Floats) -> None:
    manifest, shapes = graphs.manifest, [part.graph_shape for part in graphs.input.parts]
    checks: list[tuple[str, object, object]] = [
        ("concepts", len(manifest.concepts), encoded["concept_probs"].shape[1]),
        ("classes", len(manifest.classes), logits.shape[1]),
        *(
            ("as the input's shape", *both)
            for both in zip(shapes, graphs.input_shapes, strict=False)
        ),
    ]
    for what, named, real in checks:
        if named != real:
            raise BundleError(
                f"The manifest of {manifest.name!r} is damaged: it gives {named} {what}, "
                f"and the graphs have {real}."
            )
