"""`conceptserve cases`."""

import json
import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Typer, echo

from conceptserve_cli._common import option, optional, switch

cases_command = Typer(
    help="Export and erase the cases of a case store, and see how a shadow version does on them. "
    "These work on the database itself, while servers use it.",
    no_args_is_help=True,
)

Url = Annotated[
    str, option("URL", "The server's --cases.", "--cases", envvar="CONCEPTSERVE_SERVE_CASES")
]


@cases_command.command()
def export(
    url: Url,
    out: Annotated[Path, option("DATA", "A new folder, for labels.csv and the inputs' files.")],
    model: str | None = optional("NAME", "Which model, where the store has several."),
) -> None:
    """Write the confirmed cases as a data folder, for train, evaluate and adapt."""
    from conceptserve_dataio._datasets import CASES_FILE
    from conceptserve_server._cases import Database
    from ._export import export_cases

    with closing(Database(url, create=False)) as database:
        exported = export_cases(database, model, out)
    print(f"Exported {exported.cases:,} confirmed cases of {exported.model!r} to {out}.")
    if exported.input_flags:
        print(f"Its inputs are {shlex.join(exported.input_flags)}")
    if exported.label_flags:
        print(f"Its labels are {shlex.join(exported.label_flags)}")
    if exported.disputed:
        echo(
            f"{exported.disputed:,} of them are disputed, and have the confirmation that stands. "
            f"{out / CASES_FILE} says which.",
            err=True,
        )


@cases_command.command()
def erase(
    url: Url,
    case_id: Annotated[
        str, Argument(metavar="CASE_ID", help="As Predict had it, or a case's key.")
    ],
) -> None:
    """Remove a patient's inputs, answers, confirmations and embeddings. It cannot be undone."""
    from conceptserve._calls import valid_text
    from conceptserve_server import _cases

    with closing(_cases.Database(url, create=False)) as database:
        erased = _cases.erase(database, valid_text(case_id))
    print(f"Erased {erased.cases:,} cases and {erased.memory_entries:,} entries of the memory.")


@cases_command.command()
def shadow(url: Url, as_json: bool = switch("--json", "Print one JSON object a line.")) -> None:
    """Compare each shadow version with the live one, on the cases that both answered."""
    from conceptserve_server._cases import Database, shadow_reports
    from ._shadow import as_text, figures

    with closing(Database(url, create=False)) as database:
        reports = shadow_reports(database)
    for report in reports:
        print(json.dumps(figures(report)) if as_json else as_text(report))
    if not reports:
        echo(
            "No shadow has answered a stored case. Name a version's folder VERSION.shadow.",
            err=True,
        )
