"""The web pages and their files, from `web/`. They hold no data, so anyone may fetch them."""

import gzip
import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from robotd.dispatch.ports import Rejected
from robotd.dispatch.validation import quoted
from robotd.gateway.http.exchange import Exchange, Handler, Route

FOLDER = Path(__file__).parents[2]
# Only our own files run. With no trusted type to be had, `innerHTML` and its kin throw.
POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    "img-src": "'self'",
    "connect-src": "'self'",
    "base-uri": "'none'",
    "form-action": "'none'",
    "frame-ancestors": "'none'",
    "require-trusted-types-for": "'script'",
    "trusted-types": "'none'",
}
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".txt": "text/plain; charset=utf-8",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(), microphone=(), geolocation=()",
}


class _File(NamedTuple):
    plain: bytes
    gzipped: bytes
    content_type: str
    etag: str


def page(name: str, policy: dict[str, str] | None = None) -> Handler:
    """A handler for the page `web/NAME`. `policy` replaces or adds directives of its security policy."""

    async def serve(exchange: Exchange) -> web.Response:
        return await _respond(exchange.request, name, POLICY | (policy or {}))

    return serve


async def _asset(exchange: Exchange) -> web.Response:
    # A page is served only at its own route, under its own policy.
    name = "" if exchange.parameter.endswith(".html") else exchange.parameter
    return await _respond(exchange.request, name, POLICY)


async def _respond(request: web.BaseRequest, name: str, policy: dict[str, str]) -> web.Response:
    if (file := files().get(name)) is None:
        raise Rejected(404, "route.unknown", f"not found: {quoted(request.path)}.")
    headers = _HEADERS | {
        "Content-Security-Policy": "; ".join(map(" ".join, policy.items())),
        "ETag": file.etag,
    }
    if request.headers.get("If-None-Match") == file.etag:
        return web.Response(status=304, headers=headers)
    headers["Content-Type"] = file.content_type
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return web.Response(body=file.gzipped, headers=headers | {"Content-Encoding": "gzip"})
    return web.Response(body=file.plain, headers=headers)


@cache
def files() -> dict[str, _File]:
    """Read once, and looked up by name after, so no request names a path on the disk."""
    found = {}
    for path in FOLDER.rglob("web/**/*"):
        if path.suffix in _TYPES and path.is_file():
            plain = path.read_bytes()
            etag = f'W/"{hashlib.sha256(plain).hexdigest()[:20]}"'
            name = path.as_posix().rpartition("/web/")[2]
            found[name] = _File(plain, gzip.compress(plain, 6, mtime=0), _TYPES[path.suffix], etag)
    return found


_console = page("console/index.html")
ROUTES = (
    Route("GET", "/", "anyone", _console, "The owner's console.", limited=False),
    Route("GET", "/control", "anyone", _console, "The same, opened at its controls.", limited=False),
    Route("GET", "/teach", "anyone", _console, "The same, opened at teaching by hand.", limited=False),
    Route(
        "GET",
        "/web/{path}",
        "anyone",
        _asset,
        "A script, style sheet or icon of the web pages.",
        limited=False,
    ),
)
