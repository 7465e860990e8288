"""Whether a request really comes from a program on this machine.

A loopback address alone does not show that: a reverse proxy connects from one, and so does any web page
that the owner opens, under its own origin or under a name rebound to 127.0.0.1.
"""

import ipaddress
import re
from collections.abc import Collection

from multidict import CIMultiDictProxy

_PROXY_HEADER = re.compile(
    r"via|forwarded(-.*)?|x-forwarded(-.*)?|x-original-.*|(x-|cf-|true-|fastly-|fly-)?.*(client|real|connecting)-ip"
    r"|tailscale-.*|x-envoy-.*|proxy-.*"
)
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")


def not_local(peer: str | None, headers: CIMultiDictProxy[str], allowed_hosts: Collection[str]) -> str | None:
    """Why the request is not local, or None if it is."""
    if peer is None or not _is_loopback(peer):
        return "the request comes from another machine"
    if any(_PROXY_HEADER.fullmatch(name[:80].lower()) for name in headers):
        return "the request came through a proxy"
    hosts = [host.lower() for host in headers.getall("Host", ())]
    match = _HOST.fullmatch(hosts[0]) if len(hosts) == 1 else None
    name = match and (match[1] or match[2]).removesuffix(".")
    if not name or not (name == "localhost" or name in allowed_hosts or _is_loopback(name)):
        return "its Host is neither this machine's loopback name nor in the config's `allowed_hosts`"
    return "the request comes from another site's web page" if is_foreign(headers) else None


def is_foreign(headers: CIMultiDictProxy[str]) -> bool:
    """Whether a browser says that a page of another origin made the request."""
    host = headers.get("Host", "").lower()
    own_origins = (f"http://{host}", f"https://{host}")
    foreign = any(origin.lower() not in own_origins for origin in headers.getall("Origin", ()))
    return foreign or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")


def bearer_token(headers: CIMultiDictProxy[str]) -> str | None:
    """None only if no credentials were offered. Malformed ones come back as a token that matches nothing."""
    offered = headers.getall("Authorization", ())
    if not offered:
        # The one header that a browser lets a page set on a WebSocket.
        protocols = map(str.strip, headers.get("Sec-WebSocket-Protocol", "").split(","))
        return next((it.removeprefix("bearer.") for it in protocols if it.startswith("bearer.")), None)
    scheme, _, token = offered[0].strip().partition(" ")
    return token.strip() if len(offered) == 1 and scheme.lower() in ("bearer", "dpop") else ""


def is_signed(headers: CIMultiDictProxy[str]) -> bool:
    return headers.get("Authorization", "").strip().lower().startswith("dpop ")


def _is_loopback(address: str) -> bool:
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback
