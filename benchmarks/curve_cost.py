"""What a whole evaluation costs, against one pass of the encoder over the same samples.

python -m benchmarks.curve_cost BUNDLE DATA
"""

import argparse
import statistics
import time
from pathlib import Path

from conceptserve_evaluate._answers import EvalSet, encode, reader_for
from conceptserve_evaluate._measures._curve import Expert
from conceptserve_evaluate._measures._evaluation import measure
from conceptserve_runtime._decision._engine import Engine

TARGET = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=int, default=200)
    arguments = parser.parse_args()
    engine = Engine(arguments.bundle, "cpu", threads=1)
    manifest = engine.manifest
    condition = EvalSet.clean(reader_for(manifest), arguments.data, "test", arguments.limit)

    ratios = []
    for _ in range(3):
        started = time.process_time()
        encoded = encode(engine, condition)
        one_pass = time.process_time() - started
        measure(engine, encoded, engine.mode(None), Expert(), seed=0)
        ratios.append((time.process_time() - started) / one_pass)
    print(f"{statistics.median(ratios):.2f} passes of the encoder, in CPU time (target {TARGET})")


if __name__ == "__main__":
    main()
