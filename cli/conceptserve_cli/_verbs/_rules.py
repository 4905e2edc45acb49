"""`conceptserve rules`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from conceptserve_cli._common import switch


def rules_command(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A len, dcr, cmr or tabcbm model.")],
    as_json: bool = switch("--json", "Print one JSON object."),
) -> None:
    """List a model's logic rules, or the columns behind each of its concepts."""
    from conceptserve_runtime._bundle import read_manifest
    from conceptserve_runtime._common import PreconditionError
    from conceptserve_runtime._decision import rule_text

    manifest = read_manifest(bundle)
    if not manifest.rules and not manifest.concept_columns:
        raise PreconditionError(
            f"{bundle} ({manifest.family}) has no rules. The families len, dcr and cmr learn "
            "them, and tabcbm on a table learns each concept's columns.",
            reason="RULES_UNAVAILABLE",
        )
    if as_json:
        print(json.dumps(manifest.model_dump(include={"rules", "concept_columns"})))
        return
    for label in dict.fromkeys(rule.label for rule in manifest.rules):
        print(f"{label}, if any of:")
        for rule in (rule for rule in manifest.rules if rule.label == label):
            record = f"right for {rule.precision:.0%} of {rule.support} training samples"
            print(f"  {rule_text(rule.literals)}  ({record})")
    for concept, columns in manifest.concept_columns.items():
        print(f"{concept} reads: {', '.join(columns) or 'no column'}")
