"""`conceptserve predict`."""

from pathlib import Path
from typing import Any

from typer import Argument, BadParameter, Exit

from conceptserve_cli import _common
from conceptserve_cli._common import Address, Case, Credentials, Encoding, Model, optional, switch

# With --out, the table holds the rest.
_ERRORS_SHOWN = 10


@_common.with_credentials
def predict_command(
    files: list[str] | None = Argument(
        None,
        metavar="FILE...",
        help="Pictures, signals, graphs, texts, folders, or tables: CSV, .xlsx, Parquet or JSON.",
    ),
    address: Address = None,
    bundle: Path | None = optional("BUNDLE", "Answer from a bundle, with no server.", "--bundle"),
    model: Model = None,
    version: str | None = optional("V", "Which of its versions. Default: the latest."),
    case_id: str | None = optional("ID", "The case's name, for the server's audit log."),
    corrections: list[str] | None = optional(
        "NAME=VALUE",
        "Correct a concept (yes, no, a probability), a measured one (its value) or a group (its "
        "member); each can be cannot-judge. Repeatable.",
        "--set",
    ),
    features: list[str] | None = optional(
        "NAME=VALUE", "One row: alone, or with each FILE or --text. Repeatable.", "--feature"
    ),
    texts: list[str] | None = optional("TEXT", "A text, in place of FILE. Repeatable.", "--text"),
    rate: float | None = optional("HZ", "The rate of a signal whose file does not say."),
    channels: str | None = optional("A,B", "Its channels in order, if its file does not say."),
    unit: str | None = optional("UNIT", "Its unit, if its file does not say.", "--unit"),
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
    out: Path | None = optional("FILE", "Write the answers to a .csv or .parquet file."),
    as_json: bool = switch("--json", "Print one JSON object a line."),
    *,
    credentials: Credentials,
    encoding: Encoding = None,
) -> None:
    """Print each input's label, decision and concepts. Exits with 1 if any input failed."""
    if bundle and (address or model or version or case_id):
        raise BadParameter(
            "--bundle needs no server, so leave out --address, --model, --version and --case-id."
        )
    if not (files or texts or features):
        raise BadParameter("Give one or more FILEs, a --text, or one row as --feature NAME=VALUE.")
    if out and (out.suffix.lower() not in (".csv", ".parquet") or out.is_dir()):
        raise BadParameter(f"--out is a file whose name ends in .csv or .parquet, not {out}.")
    for pair in [*(corrections or ()), *(features or ())]:
        if "=" not in pair:
            raise BadParameter(f"{pair!r} is not of the form NAME=VALUE.")

    options: dict[str, Any] = {
        "frame": frame,
        "mode": mode,
        "suggest": policy or suggest,
        "explain": explain,
        "costs": dict(map(_cost, costs or ())),
    }
    names = tuple(map(str.strip, channels.replace(";", ",").split(","))) if channels else None
    of_signals = {"rate": rate, "channels": names, "unit": unit}
    options |= {name: value for name, value in of_signals.items() if value is not None}
    if not bundle:
        options |= {"version": version, "case_id": case_id}

    from conceptserve import ConceptServeError
    from ._answers import gather_cases, open_predictor, predict_all
    from ._printing import print_json, print_text

    show = print_json if as_json else print_text
    with open_predictor(address, bundle, model, options, credentials()) as predictor:
        try:
            described = predictor.describe()
        except ConceptServeError as error:  # No server, or no such model: every file fails alike.
            for case in [*map(Case, files or ())] or [Case(given={"text": ""} if texts else {})]:
                show(None, case, error)
            raise Exit(_common.FAILED) from None
        cases = gather_cases(described, files or [], texts or [], features or [], encoding)
        results = predict_all(predictor, described, cases, corrections or [])
        if out:
            from ._table import AnswerTable

            results = AnswerTable(out, described, cases).fill(results)
        failed = 0
        for case, result in results:
            failed += (has_failed := isinstance(result, Exception))
            if as_json or not out or (has_failed and failed <= _ERRORS_SHOWN):
                show(described, case, result)
    if failed:
        raise Exit(_common.FAILED)


def _cost(pair: str) -> tuple[str, float]:
    group, _, cost = pair.rpartition("=")
    try:
        return group.strip(), float(cost)
    except ValueError:
        raise BadParameter(f"{pair!r} is not of the form GROUP=NUMBER.") from None
