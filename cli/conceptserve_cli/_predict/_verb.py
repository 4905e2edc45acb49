"""`conceptserve predict`."""

from pathlib import Path

from typer import Argument, BadParameter, Exit

from conceptserve_cli import _common
from conceptserve_cli._common import Address, Credentials, Encoding, Model, optional, switch


@_common.with_credentials
def predict_command(
    files: list[str] | None = Argument(
        None, metavar="FILE...", help="Images; for a table model, .csv or .json files of rows."
    ),
    address: Address = None,
    bundle: Path | None = optional("BUNDLE", "Answer from a bundle, with no server.", "--bundle"),
    model: Model = None,
    version: str | None = optional("V", "Which of its versions. Default: the latest."),
    case_id: str | None = optional("ID", "The case's name, for the server's audit log."),
    corrections: list[str] | None = optional(
        "NAME=VALUE",
        "Correct a concept (yes, no, a probability) or a group (its member); "
        "either can be cannot-judge. Repeatable.",
        "--set",
    ),
    features: list[str] | None = optional(
        "NAME=VALUE", "One row for a table model, in place of FILE.", "--feature"
    ),
    frame: int | None = optional("N", "Which frame or page of each file, counted from 0.", min=0),
    mode: str | None = optional(
        "guarded|as-trained|corrections-only", "Default: guarded, if the model has a guard."
    ),
    suggest: bool = switch("--suggest", "Say which groups to check next."),
    policy: str | None = optional("NAME", "Suggest by random, ucp, cctp, ectp, coop or learned."),
    costs: list[str] | None = optional(
        "GROUP=COST", "Suggest by coop, with this cost. Repeatable.", "--cost"
    ),
    explain: bool = switch("--explain", "Give each concept's contribution to the label."),
    as_json: bool = switch("--json", "Print one JSON object a line."),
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
        raise Exit(_common.FAILED)


def _cost(pair: str) -> tuple[str, float]:
    group, _, cost = pair.rpartition("=")
    try:
        return group.strip(), float(cost)
    except ValueError:
        raise BadParameter(f"{pair!r} is not of the form GROUP=NUMBER.") from None
