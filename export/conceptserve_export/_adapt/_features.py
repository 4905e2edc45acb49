"""The backbone's features of a site's cases, under each way to prepare its pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from conceptserve_export._graphs import run_backbone
from conceptserve_runtime._common import Floats, Inputs, InvalidInputError
from conceptserve_runtime._inputs import InputKind
from conceptserve_runtime._onnx import Session
from ._pictures import PictureMatch

# With more cases, mirrored copies add little.
_MOST_MIRRORED = 200
_BATCH = 16


class SiteFeatures:
    """Runs the backbone once for each of `matches`, and for mirror images only on request."""

    def __init__(
        self,
        backbone: Session,
        kind: InputKind,
        inputs: Inputs,
        matches: Sequence[PictureMatch],
        folder: Path,
    ) -> None:
        self._backbone, self._kind, self._inputs, self._folder = backbone, kind, inputs, folder
        #: The first leaves the inputs as they are.
        self.ways = [None, *matches]
        #: Features [N, width] for each of the ways.
        self.plain = [self._run(inputs, way) for way in self.ways]
        self._views: dict[int, Floats] = {}

    def views(self, way: int) -> Floats:
        """The features [V, N, width] of the inputs, and of few pictures' mirror images too."""
        if way not in self._views:
            inputs, views = self._inputs, [self.plain[way]]
            if inputs.ndim == 4 and len(inputs) <= _MOST_MIRRORED:
                views += [self._run(np.flip(inputs, on), self.ways[way]) for on in (2, 1, (1, 2))]
            self._views[way] = np.stack(views)
        return self._views[way]

    def _run(self, inputs: Inputs, match: PictureMatch | None) -> Floats:
        starts = range(0, len(inputs), _BATCH)
        batches = (inputs[at : at + _BATCH].copy() for at in starts)
        ready = (match(torch.from_numpy(b))[0].numpy().copy() if match else b for b in batches)
        features: Floats = run_backbone(self._backbone, ready, len(starts), self._kind).numpy()
        if not np.isfinite(features).all():
            raise InvalidInputError(
                f"A case in {self._folder} is so far outside the model's range that its outputs "
                "are not finite numbers.",
                reason="INPUT_OUT_OF_RANGE",
            )
        return features
