"""CPU time and peak memory to load a `labels.csv` of 100,000 rows, and of ten times as many.

    python -m benchmarks.large_table [--concepts N]

Each is read in a process of its own. There is no `split` column, so the splits are drawn too.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from conceptserve_dataio import read_data


def write_table(folder: Path, rows: int, concepts: int) -> None:
    """Every row has its own image, and every four a subject."""
    random = np.random.default_rng(0)
    profiles = [",".join(map(str, row)) for row in random.integers(0, 2, (997, concepts))]
    with (folder / "labels.csv").open("w") as file:
        print("image,label,subject", *(f"c{n}" for n in range(concepts)), sep=",", file=file)
        for n in range(rows):
            file.write(f"images/{n:07}.jpg,class {n % 50},P{n // 4},{profiles[n % 997]}\n")


def measure(folder: Path) -> tuple[float, float]:
    """Seconds, and gigabytes on Linux."""
    start = time.process_time()
    read_data(folder)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    """Prints both, and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concepts", type=int, default=112)
    concepts, times = parser.parse_args().concepts, []
    for rows in (100_000, 1_000_000, 100_000):  # The small one twice, as the load may drift.
        with tempfile.TemporaryDirectory() as name:
            write_table(Path(name), rows, concepts)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, gigabytes = pool.apply(measure, (Path(name),))
        print(f"{rows:>9} rows, {concepts} concepts: {seconds:.1f} s, {gigabytes:.2f} GB")
        times.append(seconds)
    print(f"Ten times the rows take {2 * times[1] / (times[0] + times[2]):.1f} times the time.")


if __name__ == "__main__":
    main()
