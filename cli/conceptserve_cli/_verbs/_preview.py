"""`conceptserve preview`."""

import io
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument

from conceptserve_cli._common import option, optional


def preview_command(
    file: Annotated[Path, Argument(metavar="FILE", help="A picture, a signal or a graph.")],
    out: Annotated[Path, option("PNG", "The picture to write.")],
    bundle: Path | None = optional("BUNDLE", "Prepare it as this model does.", "--bundle"),
    frame: int | None = optional("N", "Which of several frames or pages, from 0."),
    max_pixels: int | None = optional("N", "Default: 100 megapixels.", min=1),
) -> None:
    """Write what a model sees of FILE: upright, in sRGB, windowed, and with no header.

    For a signal, the traces of its channels. For a graph, a drawing.
    """
    from PIL import Image

    from conceptserve_runtime._bundle import read_manifest
    from conceptserve_runtime._common import InvalidInputError, read_file, replace_file
    from conceptserve_runtime._inputs import (
        MAX_PIXELS,
        SIGNAL_SUFFIXES,
        GraphInput,
        ImageInput,
        Preview,
        Recording,
        SignalInput,
        fit_format,
        fit_graph_format,
        input_kind,
        read_channels,
        read_graph,
        read_image,
    )

    kind = None
    if bundle:
        captioner = (manifest := read_manifest(bundle)).captioner
        kind = ImageInput(captioner.preprocessing) if captioner else input_kind(manifest).parts[0]
    if kind is None and file.suffix.lower() in SIGNAL_SUFFIXES:
        kind = SignalInput(fit_format([read_channels(Recording.read(file))]))
    if kind is None and file.suffix.lower() == ".json":
        kind = GraphInput(fit_graph_format([read_graph(read_file(file))]))
    if kind and (kind.row_width or kind.name == "text"):
        takes = "rows of features" if kind.row_width else kind.noun
        raise InvalidInputError(f"{bundle} takes {takes}, not images, signals or graphs.")
    given: Any = Recording.read(file) if isinstance(kind, SignalInput) else read_file(file)
    most = max_pixels or MAX_PIXELS
    if out.is_dir() or (out.exists() and file.exists() and out.samefile(file)):
        raise InvalidInputError(
            f"--out names the PNG to write, and {out} is a folder or FILE itself."
        )
    if kind is None:
        pixels = read_image(given, None, frame=frame, max_pixels=most)
    else:
        pixels = cast(Preview, kind.preview(kind.prepare(given, frame, most, None))).pixels
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG", compress_level=1)
    replace_file(out, png.getvalue())
    print(f"Wrote {out} ({pixels.shape[1]} by {pixels.shape[0]} pixels).")
