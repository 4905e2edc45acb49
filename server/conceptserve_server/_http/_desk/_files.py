"""Serves the desk's files. They hold no data, so they need no key."""

from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_FOLDER = Path(__file__).parent / "page"
# Not from `mimetypes`: Windows' registry may call a script plain text, which browsers refuse.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Also keeps the Back button from showing a case after its reviewer has logged out.
    "Cache-Control": "no-store",
}


def desk_routes() -> list[Route]:
    """Returns the page at `/`, and its scripts and styles under `/desk/`."""
    routes = []
    for file in sorted(_FOLDER.rglob("*")):
        if kind := _TYPES.get(file.suffix):
            name = file.relative_to(_FOLDER).as_posix()
            path = "/" if name == "index.html" else f"/desk/{name}"
            routes.append(Route(path, partial(_send, file.read_bytes(), kind)))
    return routes


async def _send(content: bytes, kind: str, request: Request) -> Response:
    return Response(content, headers=PAGE_HEADERS, media_type=kind)
