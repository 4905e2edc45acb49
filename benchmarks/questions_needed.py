"""How many questions each policy needs for the accuracy that random order has at half the groups.

    python -m benchmarks.questions_needed DATA_ROOT [--models reports/fixed] [--develop]

It trains the same models as `benchmarks.guard`, and measures them in guarded mode, with curves
averaged over three seeds. `--develop` takes the validation split, and tries CooP's weights too:
only that may guide the choice of the recommended policy.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from benchmarks.paper_recipes import fixed_bundles
from conceptserve_evaluate._answers._answering import answerer
from conceptserve_evaluate._measures._curve import PolicySimulator, corrected_labels
from conceptserve_runtime._advice._policies import RECOMMENDED, Policy, Strategy
from conceptserve_runtime._decision._guard import Mode
from conceptserve_studies._compare._measuring import CachedEncoder

REPORTED = {name: name for name in ("ucp", "cctp", "ectp", "coop")}
DEVELOPED = {name: name for name in ("ucp", "cctp", "ectp")} | {
    f"coop {weight}": Strategy(Policy.COOP, uncertainty_weight=weight) for weight in (0.1, 0.3, 0.6)
}


def curves(
    encoder: CachedEncoder, bundle: Path, split: str, policies: dict[str, str | Strategy], seed: int
) -> np.ndarray:
    """[random and the policies, questions asked]: the accuracy, in percent.

    A policy is followed for one question more than is allowed; what comes after means nothing.
    """
    model = encoder.load(bundle)
    engine, schema = model.engine, model.engine.manifest
    data = encoder.encode(model, encoder.eval_set(model, split))
    steps, rows = len(schema.groups) // 4 + 1, []
    for policy in ("random", *policies.values()):
        simulator = PolicySimulator(engine, policy)
        turns = simulator.turns(data, data.concepts, Mode.GUARDED, seed, steps)
        answer = answerer(engine, Mode.GUARDED)
        labels = corrected_labels(answer, schema, data.encodings, data.concepts, turns)
        rows.append((labels == data.labels).mean(axis=1))
    return 100 * np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--models", type=Path, default=Path("reports/fixed"))
    parser.add_argument("--tasks", nargs="+", default=("wbcatt", "cub"))
    parser.add_argument("--families", nargs="+", default=("mixcem", "cem"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--develop", action="store_true")
    arguments = parser.parse_args()
    split, limit = ("val", 400) if arguments.develop else ("test", 1000)
    policies = DEVELOPED if arguments.develop else REPORTED

    print("Questions needed (and the accuracy after as many as are allowed).\n")
    print(f"| task, family | uncorrected | random at half | allowed | {' | '.join(policies)} |")
    print("|---" * (4 + len(policies)) + "|")
    missed = False
    for task in arguments.tasks:
        encoder = CachedEncoder(arguments.data_root / task.partition("-")[0], limit)
        for family in arguments.families:
            places = arguments.data_root, arguments.models
            bundles = fixed_bundles(task, family, *places, arguments.seeds)
            runs = [
                curves(encoder, path, split, policies, seed) for seed, path in enumerate(bundles)
            ]
            random, *rest = np.mean(runs, axis=0)
            half = len(encoder.load(bundles[0]).engine.manifest.groups) / 2
            goal, allowed = np.interp(half, range(len(random)), random), int(half / 2)
            cells = [f"{task}, {family}", f"{random[0]:.1f}", f"{goal:.1f} after {half:g}", allowed]
            for name, curve in zip(policies, rest, strict=True):
                reached = np.flatnonzero(curve[: allowed + 2] >= goal)
                needed = reached[0] if len(reached) else f"over {allowed + 1}"
                cells.append(f"{needed} ({curve[allowed]:.1f})")
                missed |= name == RECOMMENDED and not (reached <= allowed).any()
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
