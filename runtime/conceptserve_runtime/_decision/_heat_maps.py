"""Heat maps: where in a picture the model found each concept, and what speaks for each class."""

from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._common import Floats, Inputs, PreconditionError
from conceptserve_runtime._onnx import Graphs


@dataclass(frozen=True, slots=True)
class HeatMaps:
    """Coarse maps over the picture that the model saw, before any correction.

    Each is 1 where the picture speaks most for its subject, and 0 where it does not speak for it.
    """

    concepts: Floats  # [K, height, width]
    classes: Floats  # [L, height, width]


def heat_maps(graphs: Graphs, picture: Inputs) -> HeatMaps:
    """Measures how far each score falls without each part of the picture."""
    if graphs.cell_encoder is None:
        raise PreconditionError(
            f"The model {graphs.manifest.name!r} has no heat maps. They need a model of images "
            "whose backbone ends by averaging a grid, as a ResNet does, exported by this release.",
            reason="HEAT_MAPS_MISSING",
        )
    rows = graphs.cell_encoder(picture)
    nothing = np.zeros_like(rows["concept_probs"])
    feed = {name: rows[name] for name in ("concept_probs", "context")}
    logits = graphs.head({**feed, "mask": nothing, "values": nothing}, ["logits"])["logits"]

    def maps(scores: Floats) -> Floats:
        lost = (scores[0] - scores[1:]).T
        # A model may learn "present, except where...", so that every cell counts against. The part
        # of the score that no cell explains is then shared out, as far as the lowest reaches 0.
        unexplained = (scores[0][:, None] - lost.sum(axis=1, keepdims=True)) / lost.shape[1]
        lost = (lost + np.minimum(unexplained, -lost.min(axis=1, keepdims=True)).clip(0)).clip(0)
        scaled: Floats = lost / lost.max(axis=1, keepdims=True).clip(min=1e-6)
        return scaled.reshape(-1, *rows["grid"].tolist())

    return HeatMaps(maps(rows["concept_logits"]), maps(logits - logits.mean(1, keepdims=True)))
