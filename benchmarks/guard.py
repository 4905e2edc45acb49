"""The guard against the model alone and the corrections alone, under each shift.

    python -m benchmarks.guard DATA_ROOT [--models reports/fixed] [--develop]

It trains MixCEM and CEM in that folder, unless they are there, and gives means of three seeds.
`--develop` takes the validation split and other shifts: only those may guide a change to the guard.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.development_shifts import DEVELOPMENT_SHIFTS
from benchmarks.paper_recipes import fixed_bundles
from conceptserve_dataio._datasets._shifts import KINDS
from conceptserve_evaluate._measures._curve import Expert
from conceptserve_evaluate._measures._evaluation import labels_along_curve
from conceptserve_runtime._decision._guard import SHIFTED_ABOVE, Mode
from conceptserve_studies._compare._measuring import CachedEncoder
from conceptserve_studies._compare._results import area

SHIFTS = ("salt-pepper:0.1", "blur:3", "downsample:4", "downsample:8", "affine:0.1")
EXPERTS = ("right", "fixes-mistakes", "noisy:0.05")
MODES = (Mode.AS_TRAINED, Mode.CORRECTIONS_ONLY, Mode.GUARDED)
SHIFTED_MARGIN, CLEAN_MARGIN = 2, 1

Case = tuple[str | None, str]


def measure(
    encoder: CachedEncoder, bundle: Path, split: str, cases: list[Case], seed: int
) -> np.ndarray:
    """[cases, modes, (area, all corrected, flagged)], in percent."""
    model, figures = encoder.load(bundle), defaultdict(list)
    engine = model.engine
    for shift, expert in cases:
        data = encoder.encode(model, encoder.eval_set(model, split, shift))
        flagged = np.mean(data.encodings["shift_score"] > SHIFTED_ABOVE)
        for mode in MODES:
            who = Expert.parse(expert)
            labels = labels_along_curve(engine, data, mode, who, seed)
            curve = (labels == data.labels).mean(axis=1).tolist()
            figures[shift, expert].append((area(curve), curve[-1], flagged))
    return 100 * np.array(list(figures.values()))


def meets_targets(is_shifted: bool, figures: np.ndarray) -> bool:
    (trained, _, _), (alone, alone_last, _), (guarded, guarded_last, _) = figures
    if not is_shifted:
        return bool(guarded >= trained - CLEAN_MARGIN)
    return bool(min(guarded - max(trained, alone), guarded_last - alone_last) >= -SHIFTED_MARGIN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--models", type=Path, default=Path("reports/fixed"))
    parser.add_argument("--develop", action="store_true")
    arguments = parser.parse_args()
    split, limit = ("val", 400) if arguments.develop else ("test", 1000)
    KINDS.update(DEVELOPMENT_SHIFTS)
    shifts = DEVELOPMENT_SHIFTS if arguments.develop else SHIFTS
    cases: list[Case] = [*((None, who) for who in EXPERTS), *((s, "right") for s in shifts)]

    print("| task, family | case | flagged | as trained | corrections only | guarded | target |")
    print("|---|---|---|---|---|---|---|")
    misses = 0
    for task in ("cub-incomplete", "wbcatt"):
        encoder = CachedEncoder(arguments.data_root / task.partition("-")[0], limit)
        for family in ("mixcem", "cem"):
            bundles = fixed_bundles(task, family, arguments.data_root, arguments.models, 3)
            runs = [measure(encoder, path, split, cases, seed) for seed, path in enumerate(bundles)]
            for (shift, expert), figures in zip(cases, np.mean(runs, axis=0), strict=True):
                met = meets_targets(shift is not None, figures)
                misses += not met
                cells = [f"{task}, {family}", shift or f"clean, {expert}", f"{figures[0, 2]:.0f}%"]
                cells += [f"{curve_area:.1f} / {last:.1f}" for curve_area, last, _ in figures]
                print(f"| {' | '.join(cells)} | {'met' if met else 'missed'} |", flush=True)
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
