"""The option of every verb that reads a table."""

from typing import Annotated

import typer

Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The encoding of the tables, such as cp1250. Default: UTF-8, or else Windows-1252.",
    ),
]
