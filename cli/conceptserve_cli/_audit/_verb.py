"""`conceptserve audit`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Typer, echo

from conceptserve_cli._common import option

audit_command = Typer(
    help="Check a server's audit log, and export its corrections. "
    "A sealed log needs its key in CONCEPTSERVE_SERVE_AUDIT_KEY, or a file of its keys "
    "named by CONCEPTSERVE_SERVE_AUDIT_KEYS_FILE.",
    no_args_is_help=True,
)


@audit_command.command()
def verify(
    log: Annotated[Path, Argument(metavar="LOG", help="The server's --audit-log.")],
    anchor: Annotated[
        str | None, option("NUMBER:SEAL", "What an earlier check printed as its anchor.")
    ] = None,
) -> None:
    """Exit with 1 if a record was edited, removed or moved."""
    from conceptserve_server._stores import AuditError, read_verified

    count, last, anchored = 0, "", False
    for record in read_verified(log, *_keys()):
        count, last = record["number"], f"{record['number']}:{record['seal']}"
        anchored |= last == anchor
        if record["event"] == "new_log":
            echo(
                f"Before record {count}, the server's log was {record['earlier_log']}. It had at "
                f"least the records up to the anchor {record['anchor']}.",
                err=record["earlier_log"] != "moved",
            )
    if not count:
        raise AuditError(f"{log} has no record, though a server writes one as it starts.")
    if anchor and not anchored:
        raise AuditError(f"{log} lacks the anchor's record: it was cut short or written anew.")
    print(f"{count:,} records are intact and in order.\nAnchor: {last}")
    print(
        f"Records cut from the end{', after the given anchor,' if anchor else ''} leave no trace. "
        "Keep this anchor elsewhere, and give it as --anchor next time."
    )
    if not any(_keys()):
        print("The log has no key, so only an anchor shows if it was rewritten with new seals.")


@audit_command.command()
def export(
    logs: Annotated[
        list[Path],
        Argument(metavar="LOG...", help="Every replica's logs, old and new, in any order."),
    ],
    out: Annotated[Path | None, option("CSV", "A new file. Default: standard output.")] = None,
    model: Annotated[str | None, option("NAME", "Which model, where the log has several.")] = None,
    images: Annotated[
        Path | None,
        option(
            "FOLDER",
            "Name each image by its file in here, in place of its digest.",
            exists=True,
            file_okay=False,
        ),
    ] = None,
) -> None:
    """Write each case's final corrections, once, as the rows of a labels.csv."""
    from conceptserve_server._stores import read_verified
    from ._export import find_pictures, write_labels
    from ._reviews import final_reviews

    with final_reviews((read_verified(log, *_keys()) for log in logs), model) as reviews:
        if images:
            find_pictures(images, reviews)
        write_labels(reviews, out)
        echo(f"Exported {len(reviews):,} corrected cases.", err=True)
        if images and (unmatched := reviews.count_without_picture()):
            echo(f"{unmatched:,} match no file in {images}, and have their digest.", err=True)
        in_doubt = reviews.in_doubt()
        if first := next(in_doubt, None):
            echo(
                "These cases were corrected on a stream whose records do not say which set was "
                f"sent last, so the last to be answered counts. Check them: {first}",
                err=True,
                nl=False,
            )
            for case in in_doubt:
                echo(f", {case}", err=True, nl=False)
            echo(".", err=True)


def _keys() -> list[bytes | None]:
    from pydantic import SecretStr

    from conceptserve_server._access import read_audit_keys

    key, file = (
        os.environ.get(f"CONCEPTSERVE_SERVE_AUDIT_{name}") for name in ("KEY", "KEYS_FILE")
    )
    return read_audit_keys(SecretStr(key) if key else None, Path(file) if file else None).value
