"""The review page's HTTP server. It answers only its own page, not the other sites in a browser."""

import ipaddress
import json
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import ValidationError

from conceptserve import ConceptServeError
from conceptserve_runtime._common import ConceptError, PreconditionError
from ._api import Ask, ReviewApi

_FOLDER = Path(__file__).parent / "page"
_FILES = {
    "/": ("index.html", "text/html"),
    "/review.css": ("review.css", "text/css"),
    "/review.js": ("review.js", "text/javascript"),
    "/view.js": ("view.js", "text/javascript"),
}
_METHODS = {f"/api/{n}": n for n in ("describe", "predict", "intervene", "remember", "preview")}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# Room for a file of 96 MiB, in base64.
_MAX_BODY_BYTES = 128 << 20


class PageServer(ThreadingHTTPServer):
    """Listens once it is made."""

    def __init__(self, host: str, port: int, api: ReviewApi) -> None:
        self.api = api
        self._host = host.strip("[]").lower()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((self._host, port), _Handler)
        except OSError as error:
            raise PreconditionError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port.",
                reason="PORT_UNAVAILABLE",
            ) from None
        bound, port = str(self.server_address[0]), self.server_address[1]
        self.on_loopback = ipaddress.ip_address(bound).is_loopback
        self.url = f"http://[{bound}]:{port}/" if ":" in bound else f"http://{bound}:{port}/"

    def is_called(self, authority: str) -> bool:
        """Whether a Host header means this server. Another site can point its own name at us."""
        try:
            name = urlsplit(f"//{authority}").hostname or ""
            if name in ("localhost", self._host):
                return True
            return ipaddress.ip_address(name).is_loopback or not self.on_loopback
        except ValueError:
            return False


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 60

    def do_GET(self) -> None:
        if not self._admit():
            return
        if (file := _FILES.get(self.path.partition("?")[0])) is None:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")
        else:
            self._send(HTTPStatus.OK, (_FOLDER / file[0]).read_bytes(), file[1])

    def do_POST(self) -> None:
        if not self._admit():
            return
        length = self.headers.get("Content-Length", "")
        if self.path not in _METHODS:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such method.")
        elif self.headers.get_content_type() != "application/json":
            # No other site's form can send this type, and its scripts would have to ask first.
            self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send application/json.")
        elif not (length.isdecimal() and len(length) < 12 and int(length) <= _MAX_BODY_BYTES):
            limit = f"Send a Content-Length of at most {_MAX_BODY_BYTES >> 20} MiB."
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, limit)
        else:
            self._call(_METHODS[self.path], self.rfile.read(int(length)))

    def log_message(self, format: str, *arguments: object) -> None:
        """A line for each click would bury the address."""

    def _admit(self) -> bool:
        host = self.headers.get("Host", "")
        own_origin = f"http://{host}"
        if self.server.is_called(host) and self.headers.get("Origin", own_origin) == own_origin:
            return True
        self._refuse(HTTPStatus.FORBIDDEN, "This server answers only its own page.")
        return False

    def _call(self, method: str, body: bytes) -> None:
        try:
            reply = getattr(self.server.api, method)(Ask.model_validate_json(body))
        except ValidationError:
            self._refuse(HTTPStatus.BAD_REQUEST, "The request is not one that the page makes.")
        except (ConceptServeError, ConceptError) as error:
            self._refuse(HTTPStatus.UNPROCESSABLE_ENTITY, error.message, error.reason)
        else:
            self._send(HTTPStatus.OK, json.dumps(reply).encode(), "application/json")

    def _refuse(self, status: HTTPStatus, message: str, reason: str | None = None) -> None:
        error = {"message": message, "reason": reason or status.name}
        self._send(status, json.dumps(error).encode(), "application/json")

    def _send(self, status: HTTPStatus, body: bytes, kind: str) -> None:
        self.send_response(status)
        described = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | described).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
