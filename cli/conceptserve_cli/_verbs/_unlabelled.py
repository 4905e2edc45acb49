"""What `conceptserve train` says of concepts that it learned with no labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conceptserve_train import Run

_MOST_LISTED = 30


def report_unlabelled(run: "Run", data: Path) -> None:
    """Prints how the concepts compare with random ones, and writes the page of any discovered."""
    report = run.metrics.get("without_labels", {})
    if "phrases" in report:
        _print_phrases(report)
    elif report.get("completeness") is not None:
        print(
            f"The classifier has an accuracy of {report['classifier_accuracy']:.4f}. The concepts' "
            f"completeness is {report['completeness']:.2f}, and that of random directions "
            f"{report['random_completeness']:.2f}."
        )
    elif report:
        print(
            "The classifier does no better than a guess, so there is no completeness. Random "
            f"directions have an accuracy of {report['random_accuracy']:.4f}."
        )
    if run._record.task._discovered:
        from conceptserve_studies._label import EXAMPLES_FILE, NAMES_FILE, write_examples

        for concept, (nearest, auc) in write_examples(run, data).items():
            print(f"  {concept} is nearest to {nearest} (AUC {auc:.2f})")
        print(
            f"Look at {run.path / EXAMPLES_FILE}, and name the concepts in {run.path / NAMES_FILE}."
        )


def _print_phrases(report: Mapping[str, Any]) -> None:
    print(
        f"The same model on random words has an accuracy of {report['random_accuracy']:.4f}, "
        f"against {report['accuracy']:.4f} on the phrases. Accuracy does not show that a concept "
        "means what it says."
    )
    aucs = {name: auc for name, auc in report["concept_aucs"].items() if auc is not None}
    if aucs:
        print(
            f"{len(aucs)} concept(s) have labels. Their mean AUC is "
            f"{sum(aucs.values()) / len(aucs):.3f}, and {report['random_concept_auc']:.3f} with "
            "random words in their place. The weakest first:"
        )
    for name in sorted(aucs, key=aucs.__getitem__)[:_MOST_LISTED]:
        print(f"  {aucs[name]:.3f}  {name}")
    if len(aucs) > _MOST_LISTED:
        print("  The run's metrics.json has the rest.")
    if unchecked := len(report["concept_aucs"]) - len(aucs):
        print(f"{unchecked} concept(s) have no labels to check them by.")
