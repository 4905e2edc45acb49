"""Puts the verbs together. Each keeps its heavy imports inside its functions, so help is quick."""

import importlib
import logging
from collections.abc import Sequence
from typing import Annotated

import typer

from conceptserve_cli._failures import exit_on_failure

# Each verb's module has a `command`: a function, or a `typer.Typer` for a group of verbs.
VERBS = {
    "demo": "_demo",
    "data": "_data",
    "train": "_train",
    "export": "_export",
    "import": "_import",
    "evaluate": "_evaluate",
    "compare": "_compare",
    "analyze": "_analyze",
    "rules": "_rules",
    "wrap": "_wrap",
    "serve": "_serve",
    "predict": "_predict",
    "bench": "_bench",
    "preview": "_preview",
    "review": "_review",
    "memory": "_memory",
    "diff": "_diff",
    "audit": "_audit",
}

# The packages whose progress a user wants to read; other libraries show warnings only.
_LOGGERS = ("cli", "dataio", "evaluate", "export", "runtime", "server", "train")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command, and exits with its status."""
    logging.basicConfig(format="%(message)s")
    for package in _LOGGERS:
        logging.getLogger(f"conceptserve_{package}").setLevel(logging.INFO)
    with exit_on_failure():
        _build_app()(args=arguments, prog_name="conceptserve")


def _build_app() -> typer.Typer:
    # No markup: brackets in a file's name, or in "[train]", are text.
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_options)
    for verb, module in VERBS.items():
        command = importlib.import_module(f"conceptserve_cli.{module}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=verb)
        else:
            app.command(verb)(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"conceptserve {version('conceptserve')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Train, export and serve concept models that an expert can correct.

    Exit codes: 0 done, 1 failed, 2 wrong usage, 130 interrupted.
    """
