"""`conceptserve evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

if TYPE_CHECKING:
    from conceptserve_evaluate import Evaluation

_BAR_WIDTH = 40


def command(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="The exported model.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A folder with labels.csv.")],
    split: Annotated[
        str, typer.Option(metavar="train|val|test|all", help="Which rows to measure.")
    ] = "test",
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Sets the order of the corrections.")
    ] = 0,
    device: Annotated[
        str, typer.Option(metavar="auto|cpu|cuda", help="Where the encoder runs.")
    ] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure a bundle's accuracy, its concepts, and how much corrections help."""
    from conceptserve_evaluate import evaluate
    from conceptserve_runtime._sessions import Device

    result = evaluate(bundle, data, split=split, seed=seed, device=cast(Device, device))
    print(json.dumps(asdict(result), allow_nan=False) if as_json else _as_text(result))


def _as_text(result: "Evaluation") -> str:
    auc = "none: no concept varies" if result.concept_auc is None else f"{result.concept_auc:.4f}"
    lines = [
        f"Samples        {result.samples}",
        f"Task accuracy  {result.task_accuracy:.2%}",
        f"Concept AUC    {auc}",
        f"Curve area     {result.curve_auc:.2%}",
        "",
        "Groups corrected  Accuracy",
    ]
    for groups, point in enumerate(result.curve):
        bar = "#" * round(point.accuracy * _BAR_WIDTH)
        lines.append(f"{groups:>16}  {point.accuracy:>8.2%}  {bar}")
    return "\n".join(lines)
