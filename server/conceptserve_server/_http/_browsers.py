"""Keeps other sites' pages from calling the server through a visitor's browser.

A browser will post for any page, and adds its client certificate. A site can also point its own
name at this machine (DNS rebinding), which makes its pages seem to be ours.
"""

import ipaddress
from functools import partial
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from conceptserve_runtime._common import quoted
from conceptserve_server._process import Settings
from ._errors import HttpError, send_error
from ._peer import HttpPeer

_forbidden = partial(HttpError, status=403, code="PERMISSION_DENIED")


class BrowserGuard:
    """Lets through programs, the server's own pages, and the pages of `http_origins`."""

    def __init__(self, app: ASGIApp, settings: Settings, host: str) -> None:
        self._origins = set(filter(None, settings.http_origins.split(",")))
        self._names = {"localhost", host, settings.host.lower(), *map(_name, self._origins)}
        # Under another site's name, a page has no key of ours, and TLS fails.
        self._is_open = not settings.authenticates and not settings.tls_cert
        self._on_loopback = ipaddress.ip_address(host).is_loopback
        self._app = app
        if self._origins:
            self._app = CORSMiddleware(
                app,
                allow_origins=sorted(self._origins),
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                allow_credentials=True,
                expose_headers=["Retry-After"],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._refusal(HttpPeer(scope)):
            await send_error(scope, send, refusal)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, peer: HttpPeer) -> HttpError | None:
        host, origin = peer.header("host").lower(), peer.header("origin").lower()
        # Beyond loopback, programs call by any name. A browser's post always has an origin.
        if self._is_open and (origin or self._on_loopback) and not self._is_ours(host):
            return _forbidden(
                f"This server asks for no key, so it does not answer to the name {quoted(host)}. "
                "Call it by its address, or list the name in `http_origins`.",
                reason="HOST_NOT_ALLOWED",
            )
        if not origin or origin in self._origins:
            return None
        # The browser's own word holds behind a proxy, too, which may have changed the host.
        site = peer.header("sec-fetch-site")
        if site == "same-origin" or (not site and origin.partition("://")[2] == host):
            return None
        return _forbidden(
            f"Pages of {quoted(origin)} may not call this server. List it in `http_origins`.",
            reason="ORIGIN_NOT_ALLOWED",
        )

    def _is_ours(self, host: str) -> bool:
        try:
            name = _name(f"//{host}")
            return not host or name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _name(url: str) -> str:
    return urlsplit(url).hostname or ""
