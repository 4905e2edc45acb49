"""Spoils validation inputs, so that the guard is tuned on inputs that it flags."""

import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from conceptserve_dataio._datasets import ShiftKind
from conceptserve_runtime._common import Inputs, Pixels
from conceptserve_runtime._inputs import (
    ARC,
    LEADING,
    NO_TOKEN,
    NODE,
    GraphInput,
    ImageInput,
    InputKind,
    SignalInput,
    TextInput,
)
from conceptserve_train._data import Samples

_MOST_DEGRADED = 250
_Change = Callable[[Inputs, np.random.Generator], Inputs]


def degraded(val: Samples, kind: InputKind) -> Samples | None:
    """Returns spoiled copies of some inputs: a validation split's own outliers are all mild.

    None for a table, in which an extreme value is often the most informative one.
    """
    if not (changes := _CHANGES.get(kind.name)):
        return None
    drawn = val.sample(_MOST_DEGRADED)

    def read(index: int) -> Inputs:
        given = drawn.read(index)
        return changes[index % len(changes)](given, np.random.default_rng(index)).astype(
            given.dtype
        )

    return replace(drawn, read=read, inputs_key=drawn.inputs_key and f"{drawn.inputs_key}:degraded")


def _jpeg(pixels: Pixels, quality: float, random: np.random.Generator) -> Pixels:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=int(quality))
    return np.asarray(Image.open(buffer))


def _fog(pixels: Pixels, contrast: float, random: np.random.Generator) -> Pixels:
    return (contrast * pixels + (1 - contrast) * 160).astype(np.uint8)


def _wrong_colours(pixels: Pixels, turns: float, random: np.random.Generator) -> Pixels:
    return np.roll(pixels, int(turns), axis=2)


def _occlusion(pixels: Pixels, side: float, random: np.random.Generator) -> Pixels:
    size, covered = np.array(pixels.shape[:2]), pixels.copy()
    height, width = patch = (side * size).round().astype(int)
    top, left = random.integers(0, np.maximum(size - patch, 1))
    covered[top : top + height, left : left + width] = random.integers(0, 256, 3)
    return covered


def _waves(pixels: Pixels, height: float, random: np.random.Generator) -> Pixels:
    rows = np.arange(len(pixels))
    offsets = height * len(pixels) * np.sin(rows / len(pixels) * 50 + random.uniform(0, 7))
    return np.stack(
        [np.roll(row, round(by), axis=0) for row, by in zip(pixels, offsets, strict=True)]
    )


# The guard is fitted to these, so none is a shift that `evaluate` reports on.
DEGRADATIONS = {
    "jpeg": ShiftKind(_jpeg, 4, 1, 100),
    "fog": ShiftKind(_fog, 0.1, 0, 1),
    "wrong-colours": ShiftKind(_wrong_colours, 1, 1, 2),
    "occlusion": ShiftKind(_occlusion, 0.7, 0, 0.9),
    "waves": ShiftKind(_waves, 0.05, 0, 1),
}


def _at_default(kind: ShiftKind) -> _Change:
    return lambda pixels, random: kind.change(pixels, kind.default, random)


def _other_words(ids: Inputs, random: np.random.Generator) -> Inputs:
    """Tokens drawn from all over the vocabulary, as another language or subject has them."""
    changed, count = ids.copy(), int((ids != NO_TOKEN).sum())
    changed[1 : count - 1] = random.integers(0, ids.max() + 1, max(count - 2, 0))
    return changed


def _one_word(ids: Inputs, random: np.random.Generator) -> Inputs:
    changed, count = ids.copy(), int((ids != NO_TOKEN).sum())
    changed[1 : count - 1] = ids[random.integers(count)]
    return changed


def _noise(signal: Inputs, random: np.random.Generator) -> Inputs:
    noisy: Inputs = signal + random.normal(size=signal.shape) * signal.std(axis=1, keepdims=True)
    return noisy


def _loose_leads(signal: Inputs, random: np.random.Generator) -> Inputs:
    is_kept: Inputs = random.permutation(len(signal))[:, None] < len(signal) // 2
    return signal * is_kept


def _rewired(graph: Inputs, random: np.random.Generator) -> Inputs:
    """Every edge moves to a few of the nodes, and keeps its two directions."""
    changed, nodes, is_arc = graph.copy(), (graph[:, 0] == NODE).sum(), graph[:, 0] == ARC
    hubs = random.integers(0, nodes // 4 + 1, nodes)
    changed[is_arc, 1:LEADING] = hubs[graph[is_arc, 1:LEADING].astype(int)]
    return changed


def _other_features(graph: Inputs, random: np.random.Generator) -> Inputs:
    changed, is_node = graph.copy(), graph[:, 0] == NODE
    changed[is_node, LEADING:] = random.permuted(graph[is_node, LEADING:], axis=1)
    return changed


_CHANGES: dict[str, list[_Change]] = {
    ImageInput.name: list(map(_at_default, DEGRADATIONS.values())),
    TextInput.name: [_other_words, _one_word],
    SignalInput.name: [
        _noise,
        _loose_leads,
        lambda signal, random: -random.permutation(signal),
        lambda signal, random: signal * random.choice([0.03, 30]),
    ],
    GraphInput.name: [_rewired, _other_features, lambda graph, random: graph[graph[:, 0] == NODE]],
}
