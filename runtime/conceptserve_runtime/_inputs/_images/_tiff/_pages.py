"""Which page of a TIFF is the picture. Thumbnails, masks and a pyramid's levels are no frames."""

from typing import Any

from .._formats import DecodeRequest
from .._refusals import truncated

_OLD_SUBFILE_TYPE, _REDUCED = 255, 2


def choose_page(file: Any, content: bytes, request: DecodeRequest) -> Any:
    """Returns the page that `request.frame` means."""
    pages = list(file.pages)
    _require_every_page(file, content)
    full = [page for page in pages if not _is_attachment(page)]
    if not full and request.edition > 1:  # Cameras put the picture beneath its thumbnail.
        full = [page for page in pages[0].pages or () if not _is_attachment(page)]
    full = full or pages[:1]
    if request.frame is None and _is_unmarked_pyramid(full):
        return full[0]
    return full[request.choose_frame(len(full))]


def _require_every_page(file: Any, content: bytes) -> None:
    """Refuses a file that is cut between two pages, where tifffile would stop quietly."""
    if not len(file.pages):
        raise truncated()
    start = file.pages.next_page_offset
    pointer = content[start : start + file.tiff.offsetsize]
    if int.from_bytes(pointer, "little" if file.byteorder == "<" else "big") >= len(content):
        raise truncated()


def _is_attachment(page: Any) -> bool:
    return bool(page.is_reduced or page.is_mask or page.tags.valueof(_OLD_SUBFILE_TYPE) == _REDUCED)


def _is_unmarked_pyramid(pages: list[Any]) -> bool:
    """Whether it is a tiled page and its smaller copies, as slide scanners write them."""
    first, *others = pages
    return bool(first.is_tiled) and all(_is_smaller_copy(page, first) for page in others)


def _is_smaller_copy(page: Any, whole: Any) -> bool:
    share = page.imagewidth / max(whole.imagewidth, 1)
    rounding = 1 + whole.imagelength / max(whole.imagewidth, 1)
    return bool(share < 0.6 and abs(page.imagelength - share * whole.imagelength) <= rounding)
