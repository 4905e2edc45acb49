"""`conceptserve preview`."""

import io
from pathlib import Path
from typing import Annotated

from typer import Argument

from conceptserve_cli._common import option, optional


def preview_command(
    file: Annotated[Path, Argument(metavar="FILE", help="An image or a DICOM file.")],
    out: Annotated[Path, option("PNG", "The picture to write.")],
    bundle: Path | None = optional("BUNDLE", "Resize and crop as this model does.", "--bundle"),
    frame: int | None = optional("N", "Which of several frames or pages, from 0."),
    max_pixels: int | None = optional("N", "Default: 100 megapixels.", min=1),
) -> None:
    """Write what a model sees of FILE: upright, in sRGB, windowed, and with no header."""
    from PIL import Image

    from conceptserve_runtime._bundle import read_manifest
    from conceptserve_runtime._common import InvalidInputError, read_file, replace_file
    from conceptserve_runtime._inputs import MAX_PIXELS, input_kind, read_image

    kind = input_kind(read_manifest(bundle)) if bundle else None
    content, most = read_file(file), max_pixels or MAX_PIXELS
    if out.is_dir() or (out.exists() and out.samefile(file)):
        raise InvalidInputError(
            f"--out names the PNG to write, and {out} is a folder or FILE itself."
        )
    if kind is None:
        pixels = read_image(content, None, frame=frame, max_pixels=most)
    elif (seen := kind.preview(content, frame, most)) is None:
        raise InvalidInputError(f"{bundle} takes rows of features, not images.")
    else:
        pixels = seen
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG", compress_level=1)
    replace_file(out, png.getvalue())
    print(f"Wrote {out} ({pixels.shape[1]} by {pixels.shape[0]} pixels).")
