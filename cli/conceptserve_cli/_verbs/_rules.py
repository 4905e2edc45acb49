"""`conceptserve rules`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from conceptserve_cli._common import optional, switch

if TYPE_CHECKING:
    from conceptserve_runtime._bundle import Manifest

_SHOWN = ("rules", "concept_columns", "logic", "causes", "label_weights")


def rules_command(
    bundle: Annotated[
        Path, Argument(metavar="BUNDLE", help="A model with rules, a graph or sparse weights.")
    ],
    as_json: bool = switch("--json", "Print one JSON object."),
    picture: Path | None = optional("FILE", "Draw a causal model's graph: .png, .svg or .pdf."),
    claim: str | None = optional(
        '"CLASS: EXPRESSION"',
        "Check that no rule of the class holds without the expression. Exits with 1 if one does.",
        "--verify",
    ),
) -> None:
    """Show a model's rules, its graph, its label's weights, or each concept's columns."""
    from conceptserve_cli._rules import graph_lines, graph_picture, verify
    from conceptserve_runtime._bundle import read_manifest
    from conceptserve_runtime._common import PreconditionError, replace_file

    manifest = read_manifest(bundle)
    if picture and not manifest.causes:
        raise PreconditionError(
            f"{bundle} ({manifest.family}) has no graph to draw. The family causal has one.",
            reason="RULES_UNAVAILABLE",
        )
    if claim is not None:
        verdict = verify(manifest, claim)
        print(json.dumps(asdict(verdict)) if as_json else verdict)
        raise Exit(int(not verdict.holds))
    if not any(getattr(manifest, field) for field in _SHOWN):
        raise PreconditionError(
            f"{bundle} ({manifest.family}) has no rules. The families len, dcr and cmr learn "
            "them, and logic follows yours. causal has a graph, pcbm has sparse weights, and "
            "tabcbm on a table learns each concept's columns.",
            reason="RULES_UNAVAILABLE",
        )
    if picture:
        replace_file(picture, graph_picture(manifest, picture))
    if as_json:
        shown = manifest.model_dump(include={*_SHOWN, "causes_given"})
        print(json.dumps(shown | {"label_weights": _largest_first(manifest)}))
    else:
        print(*(graph_lines(manifest) if manifest.causes else _lines(manifest)), sep="\n")


def _lines(manifest: "Manifest") -> Iterator[str]:
    from conceptserve_runtime._decision import rule_text

    if manifest.logic and manifest.rule_book:
        yield "Given, and kept as they were written:"
    for label, expression in manifest.logic.items():
        yield "  " * bool(manifest.rule_book) + f"{label}: {expression}"
    for label in dict.fromkeys(rule.label for rule in manifest.rules):
        yield f"{label}, if any of:"
        for rule in (rule for rule in manifest.rules if rule.label == label):
            record = f"right for {rule.precision:.0%} of {rule.support} training samples"
            yield f"  {rule_text(rule.literals)}  ({record})"
    for concept, columns in manifest.concept_columns.items():
        yield f"{concept} reads: {', '.join(columns) or 'no column'}"
    for label, weights in _largest_first(manifest).items():
        yield f"{label} weighs {len(weights)} of {len(manifest.concepts)} concepts:"
        yield from (f"  {weight:>+9.3g}  {concept}" for concept, weight in weights.items())


def _largest_first(manifest: "Manifest") -> dict[str, dict[str, float]]:
    return {
        label: dict(sorted(weights.items(), key=lambda item: -abs(item[1])))
        for label, weights in manifest.label_weights.items()
    }
