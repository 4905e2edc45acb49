"""Draws a state machine."""

import textwrap
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .._results import StateMachine

# With more arrows than this, their tests would cover each other, and only the table gives them.
_MOST_LABELLED = 6
_BEND, _LETTERS = 0.25, 28


def machine_picture(machine: StateMachine) -> Figure:
    """Draws the states on a circle, with an arrow for each way from one to another."""
    figure = Figure(figsize=(8, 3 if len(machine.states) < 3 else 6))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1.4, 1.4))
    axes.set_ylim(np.array([-1.4, 1.4]) * figure.get_figheight() / figure.get_figwidth())
    axes.set_axis_off()
    places, boxes = {}, {}
    for at, state in enumerate(machine.states):
        angle = np.pi - 2 * np.pi * at / len(machine.states)
        places[state.number] = x, y = np.array([np.cos(angle), 0.8 * np.sin(angle)])
        title = f"{state.number} (start)" if state.number == machine.start else state.number
        words = f"{title}\n{textwrap.shorten(state.label, 20, placeholder='...')}"
        box = {"boxstyle": "round,pad=0.7", "facecolor": "#e3eefa"}
        boxes[state.number] = axes.text(x, y, words, ha="center", va="center", bbox=box)

    tests = defaultdict(list)
    for each in machine.transitions:
        tests[each.source, each.target].append(textwrap.fill(each.when, _LETTERS))
    for (source, target), ways in tests.items():
        style = {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={_BEND}", "color": "#33475b"}
        style_at_ends: dict[str, Any] = {
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
            "mutation_scale": 18,
        }
        start, end = places[source], places[target]
        axes.annotate("", tuple(end), tuple(start), arrowprops=style | style_at_ends)
        if len(tests) <= _MOST_LABELLED:
            x, y = (start + end) / 2 + _BEND / 2 * (end - start)[::-1] * (1, -1)
            ground = {"facecolor": "white", "edgecolor": "none"}
            axes.text(x, y, "\nor ".join(ways), ha="center", va="center", size=9, bbox=ground)
    return figure
