"""`conceptserve diff`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, echo

from conceptserve_cli._common import FAILED, Data, Encoding, optional, switch


def _limit(figure: str) -> Any:
    text = f"Exit with 1 if {figure} falls by more than this."
    return Option(metavar="SHARE", help=text, min=0, max=1, callback=_refuse_nan)


def _refuse_nan(limit: float | None) -> float | None:
    if limit is not None and math.isnan(limit):
        raise BadParameter("It must be a number from 0 to 1.")
    return limit


def diff_command(
    old: Annotated[Path, Argument(metavar="OLD", help="The bundle that is served.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The bundle to promote.")],
    data: Data,
    split: str = Option("test", metavar="train|val|test|all"),
    by: list[str] | None = optional("COLUMN", "Also compare each subgroup of it. Repeatable."),
    max_changed: float = optional(
        "SHARE", "Exit with 1 if more of the labels than this change.", default=1, min=0, max=1
    ),
    max_accuracy_drop: Annotated[float | None, _limit("the accuracy")] = None,
    max_corrected_drop: Annotated[float | None, _limit("the fully corrected accuracy")] = None,
    max_decision_drop: Annotated[
        float | None, _limit("a class's sensitivity or specificity")
    ] = None,
    max_subgroup_drop: Annotated[
        float | None, _limit("a subgroup's accuracy, sensitivity or specificity")
    ] = None,
    as_json: bool = switch("--json", "Print all, as one object."),
    encoding: Encoding = None,
) -> None:
    """Show where two bundles disagree on a data folder, and whether the new one is worse."""
    from conceptserve_evaluate._diff import as_text, breaches, compare_bundles

    found = compare_bundles(old, new, data, split, by or (), encoding)
    print(json.dumps(asdict(found), allow_nan=False) if as_json else as_text(found))
    limits = {
        "accuracy": max_accuracy_drop,
        "corrected": max_corrected_drop,
        "decision": max_decision_drop,
        "subgroup": max_subgroup_drop,
    }
    failures = breaches(found, limits)
    if len(found.changed) / found.samples > max_changed:
        failures.append(f"More than {max_changed:.1%} of the labels changed.")
    if failures:
        echo("\n".join(failures), err=True)
        raise Exit(FAILED)
