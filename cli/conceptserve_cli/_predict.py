"""`conceptserve predict`."""

from pathlib import Path
from typing import Annotated

import typer

from conceptserve_cli._failures import FAILED


def command(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE...", help="Images; for a table model, .csv or .json files of rows."
        ),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The server to ask. Default: localhost:50051."),
    ] = None,
    bundle: Annotated[
        Path | None,
        typer.Option("--bundle", metavar="BUNDLE", help="Answer from a bundle, with no server."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which model, where several are served.")
    ] = None,
    corrections: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Correct a concept (yes, no, a probability) or a group (its member). Repeatable.",
        ),
    ] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            "--feature", metavar="NAME=VALUE", help="One row for a table model, in place of FILE."
        ),
    ] = None,
    frame: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Which frame or page of each file, counted from 0."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Print each input's label and concepts. Exits with 1 if any input failed."""
    if bundle and (address or model):
        raise typer.BadParameter("--bundle needs no server, so leave out --address and --model.")
    if bool(files) == bool(features):
        raise typer.BadParameter("Give one or more FILEs, or one row as --feature NAME=VALUE.")
    for pair in [*(corrections or ()), *(features or ())]:
        if "=" not in pair:
            raise typer.BadParameter(f"{pair!r} is not of the form NAME=VALUE.")

    from conceptserve_cli._predicting import open_predictor, predict_all, print_json, print_text

    failed = False
    with open_predictor(address, bundle, model, frame) as predictor:
        for case, result in predict_all(predictor, files or [], features or [], corrections or []):
            (print_json if as_json else print_text)(case, result)
            failed |= isinstance(result, Exception)
    if failed:
        raise typer.Exit(FAILED)
