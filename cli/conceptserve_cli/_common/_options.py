"""The arguments and options that several verbs take."""

import os
from collections.abc import Callable
from functools import partial, wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def option(metavar: str, text: str, *names: str, **settings: Any) -> Any:
    """Declares an option that takes a value: the value's name in the help, then its help."""
    return Option(*names, metavar=metavar, help=text, **settings)


def optional(metavar: str, text: str, *names: str, default: Any = None, **settings: Any) -> Any:
    """Declares an `option` that may be left out. It stands as the parameter's default."""
    return Option(default, *names, metavar=metavar, help=text, **settings)


def switch(name: str, text: str, default: bool | None = False) -> Any:
    """Declares an option that takes no value. It stands as the parameter's default."""
    return Option(default, name, help=text)


Bundle = Annotated[Path, Argument(metavar="BUNDLE", help="The exported model.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A folder with labels.csv.")]
BundleOut = Annotated[Path, option("BUNDLE", "The folder, or .zip, to write the bundle to.")]
BundleName = Annotated[
    str | None,
    option("NAME", "What callers ask for. Default: the folder's name.", "--name"),
]
ReportOut = Annotated[Path, option("HTML", "The report; its figures go beside it.")]
Address = Annotated[str | None, option("HOST:PORT", "The server to ask. Default: localhost:50051.")]
Model = Annotated[str | None, option("NAME", "Which model, where several are served.")]
#: Returns the keywords that secure a `Client`. See `with_credentials`.
Credentials = Callable[[], dict[str, Any]]
Encoding = Annotated[
    str | None,
    option(
        "NAME", "The encoding of the tables, such as cp1250. Default: UTF-8, or else Windows-1252."
    ),
]


def with_credentials(verb: Callable[..., None]) -> Callable[..., None]:
    """Gives a verb the TLS and API key options, in place of its keyword `credentials`."""
    options, own = signature(_credentials).parameters, signature(verb)

    @wraps(verb)
    def command(**flags: Any) -> None:
        given = {name: flags.pop(name) for name in options}
        verb(**flags, credentials=partial(_credentials, **given))

    listed: list[Parameter] = []
    for name, parameter in own.parameters.items():
        listed += options.values() if name == "credentials" else [parameter]
    command.__signature__ = own.replace(parameters=listed)  # type: ignore[attr-defined]
    return command


def _file(variable: str, text: str) -> object:
    return option("FILE", text, envvar=f"CONCEPTSERVE_{variable}")


def _credentials(
    *,
    tls: Annotated[bool, Option("--tls", help="Use TLS. The --tls-* options imply it.")] = False,
    tls_ca: Annotated[Path | None, _file("TLS_CA", "The authorities to trust.")] = None,
    tls_cert: Annotated[Path | None, _file("TLS_CERT", "Your own certificate.")] = None,
    tls_key: Annotated[Path | None, _file("TLS_KEY", "Its private key.")] = None,
    # No option takes the key itself: a command line is visible to other users.
    api_key_file: Annotated[
        Path | None, option("FILE", "Holds your API key. Default: $CONCEPTSERVE_API_KEY.")
    ] = None,
) -> dict[str, Any]:
    api_key = os.environ.get("CONCEPTSERVE_API_KEY")
    if api_key_file:
        try:
            api_key = api_key_file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            from conceptserve._results import invalid

            message = f"{api_key_file} is not UTF-8 text. Save it as UTF-8, and not as UTF-16."
            raise invalid(message, "INVALID_CREDENTIALS") from None
    files = {"tls_ca": tls_ca, "tls_cert": tls_cert, "tls_key": tls_key}
    return {"tls": tls, "api_key": api_key, **files}
