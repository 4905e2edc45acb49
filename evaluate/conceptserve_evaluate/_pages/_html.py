"""Renders a report's Jinja template as a self-contained HTML page."""

import base64
import io
from collections.abc import Callable
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from conceptserve_runtime._common import Pixels

_THUMBNAIL = 224


def render(template: Path, **values: object) -> str:
    """Fills a template, which may extend `base.html`. Values are escaped, so text stays text."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template(template.name).render(values, png=_png)


def thumbnail(pixels: Pixels) -> str:
    """Returns a picture as a `data:` address, for a page that needs no other file."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _png(draw: Callable[..., Figure], *arguments: object) -> str:
    file = io.BytesIO()
    # A dollar sign in a name is not the start of a formula.
    with matplotlib.rc_context({"text.parse_math": False}):
        draw(*arguments).savefig(file, format="png", dpi=140, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
