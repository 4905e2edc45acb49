"""Runs every contender once a round, in shuffled order, so that a slow spell falls on all."""

import random
import re
import sys
from collections.abc import Callable

from benchmarks.serving.report import Trials
from benchmarks.serving.trials import Trial

# How many times `seconds` a trial lasts: Predict answers few requests in a second.
_LONG = 2.5


def run_rounds(rows: dict[str, Callable[[float], Trial]], rounds: int, seconds: float) -> Trials:
    """After a short round as a warm-up."""
    results: Trials = {name: [] for name in rows}
    for number in range(1 + rounds):
        print(f"Round {number} of {rounds}" if number else "Warming up", file=sys.stderr)
        for name in random.Random(number).sample(list(results), len(results)):
            length = seconds * (_LONG if re.search("Predict|PyTorch", name) else 1)
            try:
                results[name].append(rows[name](length if number else length / 3))
            except (OSError, ValueError) as error:
                if "conceptserve" in name:
                    raise
                print(f"{name} is left out. {error}\n")
                del results[name]
    return {name: each[1:] for name, each in results.items()}
