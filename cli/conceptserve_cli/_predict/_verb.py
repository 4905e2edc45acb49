"""`conceptserve predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from conceptserve_cli._common import (
    FAILED,
    Address,
    Credentials,
    Encoding,
    Model,
    option,
    with_credentials,
)


@with_credentials
def predict_command(
    files: Annotated[
        list[str] | None,
        Argument(metavar="FILE...", help="Images; for a table model, .csv or .json files of rows."),
    ] = None,
    address: Address = None,
    bundle: Annotated[
        Path | None, option("BUNDLE", "Answer from a bundle, with no server.", "--bundle")
    ] = None,
    model: Model = None,
    version: Annotated[
        str | None, option("V", "Which of its versions. Default: the latest.")
    ] = None,
    case_id: Annotated[
        str | None, option("ID", "The case's name, for the server's audit log.")
    ] = None,
    corrections: Annotated[
        list[str] | None,
        option(
            "NAME=VALUE",
            "Correct a concept (yes, no, a probability) or a group (its member); "
            "either can be cannot-judge. Repeatable.",
            "--set",
        ),
    ] = None,
    features: Annotated[
        list[str] | None,
        option("NAME=VALUE", "One row for a table model, in place of FILE.", "--feature"),
    ] = None,
    frame: Annotated[
        int | None, option("N", "Which frame or page of each file, counted from 0.", min=0)
    ] = None,
    mode: Annotated[
        str | None,
        option(
            "guarded|as-trained|corrections-only", "Default: guarded, if the model has a guard."
        ),
    ] = None,
    suggest: Annotated[bool, Option("--suggest", help="Say which groups to check next.")] = False,
    policy: Annotated[
        str | None, option("NAME", "Suggest by random, ucp, cctp, ectp, coop or learned.")
    ] = None,
    costs: Annotated[
        list[str] | None,
        option("GROUP=COST", "Suggest by coop, with this cost. Repeatable.", "--cost"),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Give each concept's contribution to the label.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    *,
    credentials: Credentials,
    encoding: Encoding = None,
) -> None:
    """Print each input's label and concepts. Exits with 1 if any input failed."""
    if bundle and (address or model or version or case_id):
        raise BadParameter(
            "--bundle needs no server, so leave out --address, --model, --version and --case-id."
        )
    if bool(files) == bool(features):
        raise BadParameter("Give one or more FILEs, or one row as --feature NAME=VALUE.")
    for pair in [*(corrections or ()), *(features or ())]:
        if "=" not in pair:
            raise BadParameter(f"{pair!r} is not of the form NAME=VALUE.")

    options = {
        "frame": frame,
        "mode": mode,
        "suggest": policy or suggest,
        "explain": explain,
        "costs": dict(map(_cost, costs or ())),
    }
    if not bundle:
        options |= {"version": version, "case_id": case_id}

    from ._answers import open_predictor, predict_all, print_json, print_text

    failed = False
    with open_predictor(address, bundle, model, options, credentials()) as predictor:
        results = predict_all(predictor, files or [], features or [], corrections or [], encoding)
        for case, result in results:
            (print_json if as_json else print_text)(case, result)
            failed |= isinstance(result, Exception)
    if failed:
        raise Exit(FAILED)


def _cost(pair: str) -> tuple[str, float]:
    group, _, cost = pair.rpartition("=")
    try:
        return group.strip(), float(cost)
    except ValueError:
        raise BadParameter(f"{pair!r} is not of the form GROUP=NUMBER.") from None
