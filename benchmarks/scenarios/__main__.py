"""Runs the scenarios at length, and exits with 1 if a figure misses its target."""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.scenarios import SECONDS

TARGETS = {
    "share_of_peak": lambda share: share > 0.8,
    "p99_ratio": lambda ratio: ratio <= 3,
    "late_growth_mb": lambda growth: growth < 20,
    "slowest_new_caller_s": lambda seconds: seconds <= 15,
    "slowest_probes_s": lambda seconds: seconds <= 2,
    "lone_p99_ratio": lambda ratio: ratio <= 10,
    "all_processes_peak_mb": lambda peak: peak < 2048,
    "memory_ratio": lambda ratio: ratio <= 1.1,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(SECONDS), default=list(SECONDS))
    parser.add_argument("--seconds", type=float, help="how long each is under load")
    given, missed = parser.parse_args(), []
    if unknown := set(given.names).difference(SECONDS):
        parser.error(f"there is no scenario {min(unknown)}")
    for name in given.names:
        with tempfile.TemporaryDirectory() as folder:
            scenario = importlib.import_module(f"{__package__}.{name}")
            figures = scenario.run(Path(folder), given.seconds or SECONDS[name])
        print(json.dumps({"scenario": name, **figures}), flush=True)
        missed += [k for k, met in TARGETS.items() if k in figures and not met(figures[k])]
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


main()
