"""The options of every verb that calls a server."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

Tls = Annotated[bool, typer.Option("--tls", help="Use TLS. The --tls-* options imply it.")]
TlsCa = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="CONCEPTSERVE_TLS_CA", help="The authorities to trust."),
]
TlsCert = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="CONCEPTSERVE_TLS_CERT", help="Your own certificate."),
]
TlsKey = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="CONCEPTSERVE_TLS_KEY", help="Its private key."),
]
# No option takes the key itself: a command line is visible to other users.
ApiKeyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Holds your API key. Default: $CONCEPTSERVE_API_KEY."),
]


def credentials(
    tls: bool, ca: Path | None, cert: Path | None, key: Path | None, api_key_file: Path | None
) -> dict[str, Any]:
    """The keywords for `Client`."""
    api_key = os.environ.get("CONCEPTSERVE_API_KEY")
    if api_key_file:
        try:
            api_key = api_key_file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            from conceptserve._results import invalid

            message = f"{api_key_file} is not UTF-8 text. Save it as UTF-8, and not as UTF-16."
            raise invalid(message, "INVALID_CREDENTIALS") from None
    return {"tls": tls, "tls_ca": ca, "tls_cert": cert, "tls_key": key, "api_key": api_key}
