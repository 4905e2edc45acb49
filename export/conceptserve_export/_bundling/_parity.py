"""Compares a bundle with the PyTorch model that it came from."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from conceptserve_evaluate._measures import concept_auc, yes_or_no
from conceptserve_export._guard import WithExtremity
from conceptserve_runtime._bundle import Precision
from conceptserve_runtime._common import Floats, Inputs, PreconditionError
from conceptserve_runtime._decision import task_of
from conceptserve_runtime._inputs import InputKind
from conceptserve_runtime._onnx import Graphs
from conceptserve_train._backbones import TableBackbone, WithRowBackbone
from conceptserve_train._data import Samples
from conceptserve_train._runs import Network

LOGIT_TOLERANCE = 1e-3
SCORE_TOLERANCE = 0.01

# Rounding grows with a logit's size, and a precise model of a number has logits in the hundreds.
_LARGE_LOGIT = 50
# In a mean over samples, a rare class can rest on one sample, and its log on that one's rounding.
_SAMPLED_FACTOR = 20
_BATCH = 64
_SELFTEST_SAMPLES = 4
_CORRECTED_SHARES = {"no": 0.0, "half of the": 0.5, "all": 1.0}


@dataclass(frozen=True)
class Parity:
    """How far a bundle is from PyTorch, on validation data."""

    samples: int
    #: The largest difference in any logit, with or without corrections.
    logit_difference: float
    #: By name, each score of (PyTorch, the bundle), which is at most 1.
    scores: dict[str, tuple[float, float]]
    #: The size of PyTorch's largest logit.
    largest_logit: float = 0.0

    def __str__(self) -> str:
        title = f"On {self.samples} validation samples"
        lines = [f"{title:<48}{'PyTorch':>9}{'bundle':>9}{'change':>9}"]
        for name, (before, after) in self.scores.items():
            figures = f"{100 * before:>9.2f}{100 * after:>9.2f}{100 * (after - before):>+9.2f}"
            lines.append(f"{name:<48}{figures}")
        return "\n".join([*lines, f"Largest difference in a logit: {self.logit_difference:.2g}"])


@torch.no_grad()
def measure_parity(
    network: Network,
    h: torch.Tensor,
    graphs: Graphs,
    encodings: Mapping[str, Floats],
    samples: Samples,
) -> Parity:
    """Gives the same corrections to PyTorch, from its features `h`, and to the bundle's head."""
    masks = _masks(graphs.manifest.membership(), samples.concepts.numpy())
    truth = samples.concepts.nan_to_num(0)
    pairs: dict[str, list[tuple[Floats, Floats]]] = defaultdict(list)
    for start in range(0, len(samples), _BATCH):
        rows = slice(start, start + _BATCH)
        p, context = network.family.encode(network.neck(h[rows]))
        feed = {name: encodings[name][rows] for name in ("concept_probs", "context")}
        pairs["concepts"].append((p.numpy(), feed["concept_probs"]))
        for share, mask in masks.items():
            expected = network.family.head(p, context, torch.from_numpy(mask[rows]), truth[rows])
            actual = graphs.head({**feed, "mask": mask[rows], "values": truth[rows].numpy()})
            pairs[share].append((expected["logits"].numpy(), actual["logits"]))

    both = {name: np.concatenate(parts, axis=1) for name, parts in pairs.items()}  # [2, N, ...]
    if not all(np.isfinite(outputs).all() for outputs in both.values()):
        raise _refusal("some outputs are not finite numbers")
    scores, labels, task = {}, samples.labels.numpy(), task_of(graphs.manifest)
    for share in masks:
        before, after = (task.accuracy(labels, task.link(logits)) for logits in both[share])
        scores[f"task {task.metric}, {share} concepts corrected"] = (before, after)
    binary = yes_or_no(graphs.manifest, samples.concepts.numpy())
    auc_before, auc_after = (concept_auc(binary, p) for p in both["concepts"])
    if not np.isnan(auc_before):
        scores["concept AUC"] = (auc_before, auc_after)
    difference = max(float(np.abs(np.subtract(*both[share])).max()) for share in masks)
    largest = max(float(np.abs(both[share][0]).max()) for share in masks)
    return Parity(len(samples), difference, scores, largest)


def require_parity(parity: Parity, precision: Precision, *, sampled: bool = False) -> None:
    """Raises unless fp32 gives PyTorch's logits, or a lower precision loses at most a point."""
    if precision == "fp32":
        tolerance = LOGIT_TOLERANCE * max(1, parity.largest_logit / _LARGE_LOGIT)
        tolerance *= _SAMPLED_FACTOR if sampled else 1
        if parity.logit_difference > tolerance:
            raise _refusal(
                f"its logits differ from PyTorch's by {parity.logit_difference:.2g}, "
                f"and {tolerance:.2g} is allowed"
            )
        return
    for name, (before, after) in parity.scores.items():
        if round(before - after, 9) > SCORE_TOLERANCE:
            raise _refusal(
                f"{precision} loses {100 * (before - after):.2f} points of {name} "
                f"({100 * before:.2f} to {100 * after:.2f} on {parity.samples} validation "
                f"samples), and {100 * SCORE_TOLERANCE:g} is allowed. Export in a higher precision"
            )


def _masks(membership: Floats, concepts: Floats) -> dict[str, Floats]:
    draws = np.random.default_rng(0).random((len(concepts), len(membership)))
    return {
        name: ((draws < share) @ membership * ~np.isnan(concepts)).astype(np.float32)
        for name, share in _CORRECTED_SHARES.items()
    }


def _refusal(cause: str) -> PreconditionError:
    return PreconditionError(f"The bundle was not written: {cause}.", reason="PARITY_FAILED")


def synthetic_inputs(kind: InputKind, network: Network) -> Inputs:
    """Makes inputs that are nobody's record, with any rows in the training data's range."""
    inputs, backbone = kind.synthetic(_SELFTEST_SAMPLES), network.backbone
    columns = backbone.join.columns if isinstance(backbone, WithRowBackbone) else backbone
    rows = kind.rows_of(inputs)
    if rows is not None and isinstance(columns, TableBackbone | WithExtremity):
        rows[:] = rows * columns.normalise.std.numpy() + columns.normalise.mean.numpy()
    return inputs


@torch.no_grad()
def check_on_synthetic_inputs(network: Network, graphs: Graphs) -> Parity:
    """Checks a bundle without data: both must answer alike, under random corrections."""
    manifest = graphs.manifest
    inputs = synthetic_inputs(graphs.input, network)
    draws = np.random.default_rng(0).integers(0, 2, (len(inputs), len(manifest.concepts)))
    labels = torch.zeros(len(inputs), dtype=torch.int64)
    samples = Samples(inputs.__getitem__, torch.tensor(draws, dtype=torch.float32), labels)

    h, encodings = network.backbone(torch.tensor(inputs)), graphs.encode(inputs)
    parity = replace(measure_parity(network, h, graphs, encodings, samples), scores={})
    require_parity(parity, manifest.precision)
    expected = network.family.encode(network.neck(h))[0].numpy()
    if (worst := np.abs(expected - encodings["concept_probs"]).max()) > manifest.selftest_tolerance:
        raise _refusal(
            f"in {manifest.precision}, a concept's probability differs from PyTorch's by "
            f"{worst:.2g}. Import in a higher precision"
        )
    return parity


def require_same_encoder(graphs: Graphs, val: Samples, encodings: dict[str, Floats]) -> None:
    """Raises unless the whole encoder gives what its two halves, which were measured, gave."""
    rows = None if val.rows is None else val.rows[:2].numpy()
    whole = graphs.encode(graphs.input.join(next(val.batches(2)).numpy(), rows))
    for name, values in whole.items():
        if not np.allclose(values, encodings[name][: len(values)], 0.02, 0.02, equal_nan=True):
            raise _refusal(f"its encoder's {name} change with the batch")
