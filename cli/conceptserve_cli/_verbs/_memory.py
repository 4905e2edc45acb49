"""`conceptserve memory`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer, echo

from conceptserve_cli._common import ApiKeyFile, Tls, TlsCa, TlsCert, TlsKey, credentials

memory_command = Typer(
    help="List and delete the corrections that a server remembers.", no_args_is_help=True
)

ServerAddress = Annotated[str, Option(metavar="HOST:PORT", help="The server to ask.")]


@memory_command.command("list")
def list_entries(
    address: ServerAddress = "localhost:50051",
    model: Annotated[str | None, Option(metavar="NAME", help="Only this model's.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    api_key_file: ApiKeyFile = None,
) -> None:
    """Print each entry, oldest first."""
    from conceptserve import Client

    with Client(address, **credentials(tls, tls_ca, tls_cert, tls_key, api_key_file)) as client:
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
def delete_entries(
    ids: Annotated[list[int], Argument(metavar="ID...", min=1, max=2**63 - 1)],
    address: ServerAddress = "localhost:50051",
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    api_key_file: ApiKeyFile = None,
) -> None:
    """Delete entries, by the ids that `list` prints."""
    from conceptserve import Client

    with Client(address, **credentials(tls, tls_ca, tls_cert, tls_key, api_key_file)) as client:
        for entry_id in dict.fromkeys(ids):
            client.forget(entry_id)
            print(f"Deleted entry {entry_id}.")
