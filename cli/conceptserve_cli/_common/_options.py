"""The arguments and options that several verbs take."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Bundle = Annotated[Path, Argument(metavar="BUNDLE", help="The exported model.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A folder with labels.csv.")]
BundleOut = Annotated[Path, Option(metavar="BUNDLE", help="The folder to write the bundle to.")]
BundleName = Annotated[
    str | None,
    Option("--name", metavar="NAME", help="What callers ask for. Default: the folder's name."),
]
ReportOut = Annotated[Path, Option(metavar="HTML", help="The report; its figures go beside it.")]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The server to ask. Default: localhost:50051.")
]
Model = Annotated[str | None, Option(metavar="NAME", help="Which model, where several are served.")]
Tls = Annotated[bool, Option("--tls", help="Use TLS. The --tls-* options imply it.")]
TlsCa = Annotated[
    Path | None,
    Option(metavar="FILE", envvar="CONCEPTSERVE_TLS_CA", help="The authorities to trust."),
]
TlsCert = Annotated[
    Path | None,
    Option(metavar="FILE", envvar="CONCEPTSERVE_TLS_CERT", help="Your own certificate."),
]
TlsKey = Annotated[
    Path | None, Option(metavar="FILE", envvar="CONCEPTSERVE_TLS_KEY", help="Its private key.")
]
# No option takes the key itself: a command line is visible to other users.
ApiKeyFile = Annotated[
    Path | None, Option(metavar="FILE", help="Holds your API key. Default: $CONCEPTSERVE_API_KEY.")
]
Encoding = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The encoding of the tables, such as cp1250. Default: UTF-8, or else Windows-1252.",
    ),
]


def credentials(
    tls: bool, ca: Path | None, cert: Path | None, key: Path | None, api_key_file: Path | None
) -> dict[str, Any]:
    """Returns the keywords that secure a `Client`."""
    api_key = os.environ.get("CONCEPTSERVE_API_KEY")
    if api_key_file:
        try:
            api_key = api_key_file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            from conceptserve._results import invalid

            message = f"{api_key_file} is not UTF-8 text. Save it as UTF-8, and not as UTF-16."
            raise invalid(message, "INVALID_CREDENTIALS") from None
    return {"tls": tls, "tls_ca": ca, "tls_cert": cert, "tls_key": key, "api_key": api_key}
