"""`conceptserve diff`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

from conceptserve_cli._common import FAILED, Data, Encoding, optional, switch

_SHOWN = 10


def diff_command(
    old: Annotated[Path, Argument(metavar="OLD", help="The bundle that is served.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The bundle to promote.")],
    data: Data,
    split: str = Option("test", metavar="train|val|test|all"),
    max_changed: float = optional(
        "SHARE", "Exit with 1 if more of the labels than this change.", default=1, min=0, max=1
    ),
    as_json: bool = switch("--json", "Print all, as one object."),
    encoding: Encoding = None,
) -> None:
    """Show where two bundles disagree on a data folder."""
    from ._differences import compare_bundles

    found = compare_bundles(old, new, data, split, encoding)
    share = len(found.changed) / found.samples
    if as_json:
        print(json.dumps(asdict(found)))
    else:
        fixed = sum(each.new == each.truth for each in found.changed)
        broken = sum(each.old == each.truth for each in found.changed)
        print(f"Accuracy: {found.old_accuracy:.1%} -> {found.new_accuracy:.1%}")
        print(
            f"Labels changed: {len(found.changed)} of {found.samples} ({share:.1%}); "
            f"{fixed} now right, {broken} now wrong"
        )
        for each in sorted(found.changed, key=lambda c: c.old != c.truth)[:_SHOWN]:
            print(f"  {each.sample}: {each.old} -> {each.new} (truth: {each.truth})")
        if len(found.changed) > _SHOWN:
            print(f"  and {len(found.changed) - _SHOWN} more, which --json lists")
        flips = sorted(found.concept_flips.items(), key=lambda pair: -pair[1])
        print(f"Concepts that cross 0.5 on some sample: {len(flips)}")
        for concept, count in flips[:_SHOWN]:
            print(f"  {concept}: {count} ({count / found.samples:.1%})")
        for title, names in [("Added", found.added), ("Removed", found.removed)]:
            if names:
                print(f"{title} classes and concepts: {', '.join(names)}")
    if share > max_changed:
        echo(f"More than {max_changed:.1%} of the labels changed.", err=True)
        raise Exit(FAILED)
