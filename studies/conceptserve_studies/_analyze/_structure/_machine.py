"""MEME: Kazhdan et al., "MEME: Generating RNN Model Explanations via Model Extraction", 2020.

The states are clusters of the network's own. From each, a small tree reads the next step of the
signal, and says which state follows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from conceptserve_runtime._common import Floats, Indices
from .._results import State, StateMachine, Transition
from ._clusters import clustered

_DEPTH = 3
# A test must be worth this much of its state's impurity, or the trees would fill up with noise.
_LEAST_WORTH = 0.03
_STATE_COUNTS = (2, 3, 4, 6, 8)
# What more states must add to the agreement on the training signals.
_LEAST_GAIN = 0.01


class Steps(NamedTuple):
    """What a recurrent network did at each step of some signals."""

    inputs: Floats  # [N, T, values]
    states: Floats  # [N, T, width]
    answers: Indices  # [N, T], had the signal ended there


def step_values(signals: Floats, steps: int, channels: Sequence[str]) -> tuple[Floats, list[str]]:
    """Returns what the trees may test at each step of [N, channels, samples], and its names."""
    if (samples := signals.shape[2]) == steps:
        return signals.transpose(0, 2, 1), list(channels)
    # The network's first step is the short one.
    length = -(-samples // steps)
    starts = np.arange(samples - steps * length, samples, length).clip(0)
    ends = [each.reduceat(signals, starts, axis=2) for each in (np.minimum, np.maximum)]
    names = [f"{end} {name}" for end in ("lowest", "highest") for name in channels]
    return np.concatenate(ends, axis=1).transpose(0, 2, 1), names


@dataclass(frozen=True)
class _Machine:
    start: int
    #: By state. One that training never left has no tree, and stays.
    trees: dict[int, DecisionTreeClassifier]
    labels: Indices

    @classmethod
    def fitted(cls, train: Steps, count: int) -> "_Machine":
        states = train.states.reshape(-1, train.states.shape[2])
        clusters = clustered(states, count).predict(states)
        after = np.unique(clusters, return_inverse=True)[1].reshape(train.answers.shape)
        start = int(np.bincount(after[:, 0]).argmax())
        before, trees = np.c_[np.full(len(after), start), after[:, :-1]], {}
        for state in np.unique(before).tolist():
            following = after[before == state]
            impurity = 1 - np.square(np.bincount(following) / len(following)).sum()
            trees[state] = DecisionTreeClassifier(
                max_depth=_DEPTH, min_impurity_decrease=_LEAST_WORTH * impurity, random_state=0
            ).fit(train.inputs[before == state], following)
        labels = [np.bincount(train.answers[after == s]).argmax() for s in range(after.max() + 1)]
        return cls(start, trees, np.array(labels))

    def run(self, inputs: Floats) -> Indices:
        """Returns its state after each step. It follows its own states, so its errors add up."""
        path = [np.full(len(inputs), self.start)]
        for values in inputs.transpose(1, 0, 2):
            path.append(path[-1].copy())
            for state, tree in self.trees.items():
                if (is_there := path[-2] == state).any():
                    path[-1][is_there] = tree.predict(values[is_there])
        return np.stack(path[1:], axis=1)

    def agreement(self, steps: Steps) -> float:
        return float((self.labels[self.run(steps.inputs)] == steps.answers).mean())


def extract_machine(
    train: Steps, held_out: Steps, count: int | None, names: Sequence[str], classes: Sequence[str]
) -> StateMachine:
    """Fits a machine of `count` states, or else the smallest that agrees nearly as well as any."""
    machines = [_Machine.fitted(train, each) for each in ([count] if count else _STATE_COUNTS)]
    agreements = np.array([each.agreement(train) for each in machines])
    machine = machines[int((agreements >= agreements.max() - _LEAST_GAIN).argmax())]
    path = machine.run(held_out.inputs)
    agrees = machine.labels[path] == held_out.answers
    return StateMachine(
        agreement=float(agrees.mean()),
        agreement_of_none=float(np.bincount(held_out.answers.ravel()).max() / agrees.size),
        final_agreement=float(agrees[:, -1].mean()),
        start=machine.start + 1,
        states=[
            State(state + 1, classes[label], float((path == state).mean()))
            for state, label in enumerate(machine.labels.tolist())
        ],
        transitions=[
            Transition(state + 1, following + 1, " and ".join(tests) or "always")
            for state, tree in machine.trees.items()
            for following, tests in _leaves(tree, names)
            if following != state
        ],
    )


def _leaves(
    tree: DecisionTreeClassifier, names: Sequence[str], node: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Yields each answer below a node with the tests that lead to it, less those that are idle."""
    nodes = tree.tree_
    if nodes.children_left[node] < 0:
        yield int(tree.classes_[nodes.value[node].argmax()]), []
        return
    sides = {"<=": nodes.children_left[node], ">": nodes.children_right[node]}
    below = [(sign, *leaf) for sign in sides for leaf in _leaves(tree, names, sides[sign])]
    if len({answer for _, answer, _ in below}) == 1:
        yield below[0][1], []
        return
    for sign, answer, tests in below:
        yield answer, [f"{names[nodes.feature[node]]} {sign} {nodes.threshold[node]:.3g}", *tests]
