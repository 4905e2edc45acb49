"""How much a bottleneck carries beyond its concepts, and how far a shift moves it."""

from dataclasses import dataclass

import numpy as np

from conceptserve_evaluate._answers import Encoded, Encodings, head_outputs
from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import Engine
from ._impurity import oracle_impurity


@dataclass(frozen=True)
class Leakage:
    """Lower is better."""

    #: The oracle impurity score of the concepts' representations, in [0, 1].
    oracle_impurity: float | None
    #: How far the shift moves the bottleneck, in units of its spread on clean data.
    bottleneck_shift: float | None = None
    #: The same with every concept corrected. What is left is beyond an expert's reach.
    bottleneck_shift_corrected: float | None = None


def measure_leakage(
    engine: Engine,
    clean: Encoded,
    shifted: Encoded | None,
    seed: int,
) -> Leakage:
    """The impurity is of the clean data."""
    encodings, truth = clean.encodings, clean.concepts
    by_concept = _representations(engine, encodings, np.full_like(truth, np.nan))[0]
    impurity = oracle_impurity(by_concept.reshape(*truth.shape, -1), truth, seed)
    if shifted is None:
        return Leakage(impurity)
    return Leakage(impurity, *(bottleneck_shift(engine, clean, shifted, c) for c in (False, True)))


def bottleneck_shift(
    engine: Engine,
    clean: Encoded,
    shifted: Encoded,
    corrected: bool,
) -> float:
    """The Frechet distance between the two as axis-aligned Gaussians, over the clean spread."""
    before, after = (bottlenecks(engine, data, corrected) for data in (clean, shifted))
    gaps = [after.mean(axis=0) - before.mean(axis=0), after.std(axis=0) - before.std(axis=0)]
    return float(np.linalg.norm(gaps) / max(float(np.linalg.norm(before.std(axis=0))), 1e-9))


def bottlenecks(engine: Engine, data: Encoded, corrected: bool) -> Floats:
    """[N, size]: all that the label is read from, with every concept corrected or with none."""
    stated = data.concepts if corrected else np.full_like(data.concepts, np.nan)
    parts = _representations(engine, data.encodings, stated)
    return np.concatenate([part.reshape(len(stated), -1) for part in parts], axis=1)


def _representations(engine: Engine, encodings: Encodings, stated: Floats) -> list[Floats]:
    extras = engine.manifest.extras
    names = ["bottleneck" if "bottleneck" in extras else "concepts"]
    names += ["side_channel"] if "side_channel" in extras else []
    return head_outputs(engine, encodings, stated, names)
