"""The features' web pages and their files. They hold no data, so anyone may fetch them."""

import gzip
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from robotd.dispatch.ports import Rejected
from robotd.dispatch.validation import quoted
from robotd.gateway.http.exchange import Exchange, Handler, Route

_SHARED = Path(__file__).with_name("web")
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


def page(folder: Path, name: str, policy: dict[str, str] | None = None) -> Handler:
    """A handler for one page. `policy` replaces or adds directives of its security policy."""

    async def serve(exchange: Exchange) -> web.Response:
        return _respond(exchange.request, _files(folder)[name], POLICY | (policy or {}))

    return serve


def files_route(folders: Sequence[Path]) -> Route:
    @cache
    def files() -> dict[str, _File]:
        return {name: file for folder in (_SHARED, *folders) for name, file in _files(folder).items()}

    async def serve(exchange: Exchange) -> web.Response:
        # A page is served only at its own route, under its own policy.
        if (file := files().get(exchange.parameter)) is None or exchange.parameter.endswith(".html"):
            raise Rejected(404, "route.unknown", f"not found: {quoted(exchange.request.path)}.")
        return _respond(exchange.request, file, POLICY)

    summary = "A script, style sheet or icon of the web pages."
    return Route("GET", "/web/{path}", "anyone", serve, summary, limited=False, prepare=files)


def _respond(request: web.BaseRequest, file: _File, policy: dict[str, str]) -> web.Response:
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
def _files(folder: Path) -> dict[str, _File]:
    """Read once, and looked up by name after, so no request names a path on the disk."""
    found = {}
    for path in folder.rglob("*"):
        if path.suffix in _TYPES and path.is_file():
            plain = path.read_bytes()
            etag = f'W/"{hashlib.sha256(plain).hexdigest()[:20]}"'
            name = path.relative_to(folder).as_posix()
            found[name] = _File(plain, gzip.compress(plain, 6, mtime=0), _TYPES[path.suffix], etag)
    return found
