"""Builds a self-contained HTML page. Any string is text; only `Markup` is left as it is."""

import base64
import html
import io
from collections.abc import Callable, Iterable

import matplotlib
from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 70rem; margin: 2rem auto;
       padding: 0 1rem; }
h2 { margin-top: 2.2rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .35rem .6rem; border-bottom: 1px solid #d8dde4; }
td:first-child { font-weight: 600; }
.figures td, td:first-child { white-space: nowrap; }
img { max-width: 100%; }
.good { background: #e4f5e7; } .partial { background: #fff4d6; } .bad { background: #fde5e3; }
"""


class Markup(str):
    """HTML that this module made."""


def tag(name: str, *content: str, style: str = "") -> Markup:
    """An element around text or other elements."""
    inner = "".join(part if isinstance(part, Markup) else html.escape(part) for part in content)
    attribute = f' class="{html.escape(style)}"' if style else ""
    return Markup(f"<{name}{attribute}>{inner}</{name}>\n")


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Markup:
    """A cell is text, or a `td` from `tag`."""
    body = (
        tag("tr", *(cell if isinstance(cell, Markup) else tag("td", cell) for cell in row))
        for row in rows
    )
    return tag("table", tag("tr", *(tag("th", name) for name in header)), *body)


def picture(draw: Callable[[], Figure], description: str) -> Markup:
    """A plot, embedded. A dollar sign in a name is not the start of a formula."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False}):
        draw().savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    content = base64.b64encode(buffer.getvalue()).decode()
    return Markup(f'<img alt="{html.escape(description)}" src="data:image/png;base64,{content}">\n')


def page(title: str, *content: str) -> str:
    """The whole document."""
    settings = Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">')
    head = tag("head", settings, tag("title", title), tag("style", Markup(_STYLE)))
    body = tag("body", tag("h1", title), *content)
    return f'<!DOCTYPE html>\n<html lang="en">\n{head}{body}</html>\n'
