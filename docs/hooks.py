"""MkDocs hooks that fill in the two reference pages while the site is built."""

import html
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import typer

from conceptserve_cli._app import _build_app

_ROOT = Path(__file__).parents[1]


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replaces a page's marker with the reference that it names."""
    for name, blocks in (("command", _command_reference), ("python", _python_reference)):
        if (marker := f"<!-- generated: {name} -->") in markdown:
            markdown = markdown.replace(marker, "\n\n".join(blocks()))
    return markdown


def _python_reference() -> Iterator[str]:
    # Read, not imported: importing the training packages would load torch.
    for init in sorted(_ROOT.glob("*/conceptserve*/__init__.py"), key=lambda f: f.parent.name):
        package = griffe.visit(init.parent.name, init, init.read_text("utf-8"))
        if package.exports and package.docstring:
            yield f"## `{package.name}`"
            yield package.docstring.value.partition(" Only the names")[0]
            yield from (f"::: {package.name}.{name}" for name in package.exports)


def _command_reference() -> Iterator[str]:
    return _describe(typer.main.get_command(_build_app()), ["conceptserve"])


def _describe(command: Any, words: list[str]) -> Iterator[str]:
    """Yields a command's section, and then those of its subcommands."""
    context = command.context_class(command, info_name=words[-1])
    yield f"{'#' * max(len(words), 2)} {' '.join(words[1:] or words)}"
    yield inspect.cleandoc(command.help or "")
    usage = " ".join([*words, *command.collect_usage_pieces(context)])
    usage = usage.replace("{", "").replace("}", "").replace("......", "...")
    yield f"```text\n{usage}\n```"
    if records := list(filter(None, (p.get_help_record(context) for p in command.params))):
        rows = (f"| {_code(name)} | {text.replace('|', '&#124;')} |" for name, text in records)
        yield "\n".join(["| argument or option | meaning |", "|---|---|", *rows])
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _describe(subcommand, [*words, name])


def _code(text: str) -> str:
    """Formats each word as code, so that a long option can wrap and a bar does not end the cell."""
    words = (html.escape(word).replace("|", "&#124;<wbr>") for word in text.split())
    return " ".join(f"<code>{word}</code>" for word in words)
