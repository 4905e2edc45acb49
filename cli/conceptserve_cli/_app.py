"""Assembles the command. Each verb imports what is heavy inside its function, so help is quick."""

import io
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from conceptserve_cli import _verbs
from conceptserve_cli._audit import audit_command
from conceptserve_cli._bench import bench_command
from conceptserve_cli._cases import cases_command
from conceptserve_cli._common import exit_on_failure
from conceptserve_cli._data import data_command
from conceptserve_cli._demo import demo_command
from conceptserve_cli._predict import predict_command
from conceptserve_cli._review import review_command

# Each is a function, or a `typer.Typer` for a group of verbs.
VERBS: dict[str, Callable[..., object]] = {
    "demo": demo_command,
    "data": data_command,
    "train": _verbs.train_command,
    "export": _verbs.export_command,
    "import": _verbs.import_command,
    "evaluate": _verbs.evaluate_command,
    "adapt": _verbs.adapt_command,
    "compare": _verbs.compare_command,
    "analyze": _verbs.analyze_command,
    "rules": _verbs.rules_command,
    "wrap": _verbs.wrap_command,
    "serve": _verbs.serve_command,
    "predict": predict_command,
    "bench": bench_command,
    "preview": _verbs.preview_command,
    "review": review_command,
    "cases": cases_command,
    "memory": _verbs.memory_command,
    "diff": _verbs.diff_command,
    "audit": audit_command,
}

# The packages whose progress a user wants to read; other libraries show warnings only.
_LOGGERS = ("cli", "dataio", "evaluate", "export", "runtime", "server", "studies", "train")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the `conceptserve` command.

    Args:
        arguments: The words after the command's name. By default those of this process.

    Raises:
        SystemExit: Always, with 0 (done), 1 (failed), 2 (wrong usage) or 130 (interrupted).
    """
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.encoding.lower().startswith(
        "utf"
    ):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name can hold any character.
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
    for verb, command in VERBS.items():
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
