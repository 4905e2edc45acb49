"""`conceptserve memory`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Typer, echo

from conceptserve_cli._common import Credentials, option, optional, switch, with_credentials

memory_command = Typer(
    help="List and delete the corrections that a server remembers.", no_args_is_help=True
)

ServerAddress = Annotated[str, option("HOST:PORT", "The server to ask.")]


@memory_command.command("list")
@with_credentials
def list_entries(
    address: ServerAddress = "localhost:50051",
    model: str | None = optional("NAME", "Only this model's."),
    as_json: bool = switch("--json", "Print one JSON object a line."),
    *,
    credentials: Credentials,
) -> None:
    """Print each entry, oldest first."""
    from conceptserve import Client

    with Client(address, **credentials()) as client:
        entries = client.list_memory(model)
    for entry in entries:
        created = entry.created.isoformat(timespec="seconds")
        if as_json:
            fields = asdict(entry) | {"created": created}
            del fields["similarity"]
            print(json.dumps(fields))
        else:
            said = ", ".join(f"{name}={value}" for name, value in entry.corrections.items())
            print(f"{entry.id}  {created}  {entry.model}  {entry.input_digest[:12]}  {said}")
    if not entries:
        echo("Nothing is remembered.", err=True)


@memory_command.command("delete")
@with_credentials
def delete_entries(
    ids: Annotated[list[int], Argument(metavar="ID...", min=1, max=2**63 - 1)],
    address: ServerAddress = "localhost:50051",
    *,
    credentials: Credentials,
) -> None:
    """Delete entries, by the ids that `list` prints."""
    from conceptserve import Client

    with Client(address, **credentials()) as client:
        for entry_id in dict.fromkeys(ids):
            client.forget(entry_id)
            print(f"Deleted entry {entry_id}.")
