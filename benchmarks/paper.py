"""The MixCEM paper's comparison: every family, three seeds, clean and under salt and pepper.

    python -m benchmarks.paper DATA_ROOT [--recipe frozen|full] [--out reports/paper]

`DATA_ROOT` holds the data folders `cub` and `wbcatt`. Each task gets an HTML report, and a table
on stdout with the settings that the search chose. An interrupted command resumes.
"""

import argparse
import logging
from pathlib import Path

from benchmarks.paper_recipes import TASKS, experiment
from conceptserve_studies._compare._compare import compare
from conceptserve_studies._compare._report import spread
from conceptserve_studies._compare._results import Comparison, area


def markdown(comparison: Comparison) -> str:
    clean, noisy = comparison.conditions
    columns = {
        "accuracy": (clean, lambda m: m.as_trained[0]),
        "concept AUC": (clean, lambda m: m.concept_auc),
        "curve area": (clean, lambda m: area(m.as_trained)),
        "noisy": (noisy, lambda m: m.as_trained[0]),
        "noisy, all corrected": (noisy, lambda m: m.as_trained[-1]),
        "the same, guarded": (noisy, lambda m: m.guarded[-1]),
    }
    rows = [["family", "chosen", *columns], ["---"] * (2 + len(columns))]
    for entry in comparison.entries:
        cells = [spread(entry.over_seeds(*column)) for column in columns.values()]
        if not entry.takes_corrections:
            cells = [cells[0], "", "", cells[3], "", ""]
        rows.append([entry.name, ", ".join(map(str, entry.chosen.values())), *cells])
    bayes = comparison.entries[0].over_seeds(noisy, lambda m: (area(m.bayes), m.bayes[-1])).mean(0)
    rows.append(
        ["Bayes classifier", "", "", "", f"{100 * bayes[0]:.1f}", "", f"{100 * bayes[1]:.1f}", ""]
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--recipe", choices=("frozen", "full"), default="frozen")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--families", nargs="+", help="Only these. By default all of a task's.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("reports/paper"))
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("conceptserve_export").setLevel(logging.INFO)

    for task in arguments.tasks:
        setup, folder = (
            experiment(task, arguments.recipe, arguments.data_root),
            arguments.out / task,
        )
        wanted = arguments.families or setup.families
        result = compare(
            setup.data,
            folder,
            setup.config,
            families={name: setup.families[name] for name in wanted},
            seeds=arguments.seeds,
            limit=setup.limit,
            work=folder,
            search=setup.search,
        )
        print(f"\n{task}\n\n{markdown(result)}", flush=True)


if __name__ == "__main__":
    main()
