"""Heat maps: where in an input the model found each concept, and what speaks for each class."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._common import Floats, PreconditionError
from conceptserve_runtime._inputs import Occlusions, Prepared, Span
from conceptserve_runtime._onnx import Graphs
from ._tasks import TASKS

_SUREST = 1 - 1e-7


@dataclass(frozen=True, slots=True)
class HeatMaps:
    """Coarse maps over the input that the model saw, before any correction.

    Each is 1 where the input speaks most for its subject, and 0 where it does not speak for it.
    Only a picture's have several rows. The columns of the others are a signal's equal stretches of
    time, a text's `spans`, or a graph's nodes.
    """

    concepts: Floats  # [K, height, width]
    classes: Floats  # [L, height, width]
    spans: tuple[Span, ...] = ()


def heat_maps(graphs: Graphs, prepared: Prepared) -> HeatMaps:
    """Measures how far each score falls without each part of the input."""
    if graphs.input.has_occlusions:
        return _by_occlusion(graphs, graphs.input.occlusions(prepared))
    if graphs.cell_encoder is None:
        raise PreconditionError(
            f"The model {graphs.manifest.name!r} has no heat maps. They need a model of texts or "
            "graphs, or one whose backbone ends by averaging a grid, as a ResNet does, exported by "
            "this release.",
            reason="HEAT_MAPS_MISSING",
        )
    parts = graphs.input.split(prepared.array[None])
    rows = graphs.cell_encoder({name: np.ascontiguousarray(part) for name, part in parts.items()})

    def maps(scores: Floats) -> Floats:
        lost = (scores[0] - scores[1:]).T
        # A model may learn "present, except where...", so that every cell counts against. The part
        # of the score that no cell explains is then shared out, as far as the lowest reaches 0.
        unexplained = (scores[0][:, None] - lost.sum(axis=1, keepdims=True)) / lost.shape[1]
        lost = lost + np.minimum(unexplained, -lost.min(axis=1, keepdims=True)).clip(0)
        return _scaled(lost).reshape(-1, *rows["grid"].tolist())

    return HeatMaps(maps(rows["concept_logits"]), maps(_class_scores(graphs, rows)))


def _by_occlusion(graphs: Graphs, occlusions: Occlusions) -> HeatMaps:
    """The layers spread a word or a node over many places, so the encoder runs without each."""
    inputs, copy_of, spans = occlusions
    rows = graphs.encode(inputs)
    p = rows["concept_probs"].astype(np.float64).clip(1 - _SUREST, _SUREST)
    both = np.log(p / (1 - p)).astype(np.float32), _class_scores(graphs, rows)
    concepts, classes = (_scaled((scores[0] - scores[1:]).T)[:, None, copy_of] for scores in both)
    return HeatMaps(concepts, classes, tuple(spans))


def _class_scores(graphs: Graphs, rows: Mapping[str, Floats]) -> Floats:
    nothing = np.zeros_like(rows["concept_probs"])
    feed = {name: rows[name] for name in ("concept_probs", "context")}
    logits = graphs.head({**feed, "mask": nothing, "values": nothing}, ["logits"])["logits"]
    # Independent labels do not compete, so each one's own logit is its score.
    is_relative = TASKS[graphs.manifest.task].is_exclusive
    scores: Floats = logits - is_relative * logits.mean(1, keepdims=True)
    return scores


def _scaled(lost: Floats) -> Floats:
    scaled: Floats = lost.clip(0) / lost.max(axis=1, keepdims=True).clip(min=1e-6)
    return scaled
