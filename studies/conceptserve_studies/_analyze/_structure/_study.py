"""Reads a bundle's inner states on two splits, and runs the methods that suit its input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
from matplotlib.figure import Figure

from conceptserve_evaluate._answers import EvalSet
from conceptserve_export._graphs import states_graph
from conceptserve_runtime._common import Floats, Inputs, InvalidInputError, Pixels, track
from conceptserve_runtime._inputs import GraphInput
from conceptserve_runtime._onnx import Session
from conceptserve_studies._compare import SplitBundle, fastest_session
from .._results import Motifs, Neuron, StateMachine
from ._machine import Steps, extract_machine, step_values
from ._machine_picture import machine_picture
from ._motifs import Nodes, find_motifs
from ._neurons import explain_neurons

_MOTIFS = 10
#: Some samples, and the backbone's features for them.
Split = tuple[EvalSet, Floats]


@dataclass(frozen=True)
class Structure:
    """What was found, with its pictures. Most backbones have no states, and so none of it."""

    motifs: Motifs | None = None
    motif_pictures: list[list[Pixels]] = field(default_factory=list)
    neurons: list[Neuron] = field(default_factory=list)
    neuron_pictures: list[list[Pixels]] = field(default_factory=list)
    machine: StateMachine | None = None

    def draw_machine(self) -> Figure:
        """Draws the machine."""
        return machine_picture(cast(StateMachine, self.machine))


def structure_of(
    model: SplitBundle,
    splits: tuple[Split, Split],
    logits: Callable[[Floats], Floats],
    clusters: int | None,
) -> Structure:
    """Fits on the first of `splits`, and measures on the second. `logits` takes features."""
    manifest = model.engine.manifest
    if not (graph := (manifest.graph or manifest.signal) and states_graph(model.backbone)):
        if clusters:
            raise InvalidInputError(
                "--clusters goes with a model of graphs, or one of signals with the backbone gru.",
                reason="INVALID_SETTING",
            )
        return Structure()
    read = partial(_with_states, model, fastest_session(graph))

    def nodes(samples: EvalSet, kind: GraphInput) -> Nodes:
        batches, states = zip(*read(samples), strict=True)
        graphs = (kind.graph_of(array) for batch in batches for array in batch)
        files = zip(graphs, samples.samples._sources, strict=True)
        named = [replace(graph, names=source.prepare(kind).names) for graph, source in files]
        return Nodes(named, samples.samples.labels, np.concatenate(states))

    if isinstance(kind := model.engine.input.parts[0], GraphInput):
        train, held_out = (nodes(samples, kind) for samples, _ in splits)
        motifs = find_motifs(train, held_out, clusters or _MOTIFS, manifest.classes)
        return Structure(*motifs, *explain_neurons(train, held_out, kind.format.feature_names))

    def steps(samples: EvalSet, h: Floats) -> tuple[Steps, list[str]]:
        signals, states = map(np.concatenate, zip(*read(samples), strict=True))
        # The features of any row follow those of the signal, and are the same at every step.
        of_row = h[:, states.shape[2] :]
        answers = [logits(np.hstack([at, of_row])).argmax(1) for at in states.transpose(1, 0, 2)]
        values, names = step_values(signals, states.shape[1], kind.describe()["channels"])
        return Steps(values, states, np.stack(answers, axis=1)), names

    (fitted_on, names), (tested, _) = (steps(*each) for each in splits)
    return Structure(machine=extract_machine(fitted_on, tested, clusters, names, manifest.classes))


def _with_states(
    model: SplitBundle, session: Session, samples: EvalSet
) -> Iterator[tuple[Inputs, Floats]]:
    kind = model.engine.input
    for batch in track(samples.batches(kind), "Inner states", samples.batch_count):
        inputs = np.ascontiguousarray(kind.split(batch)[kind.name])
        yield inputs, session.run(None, {kind.name: inputs})[0]
