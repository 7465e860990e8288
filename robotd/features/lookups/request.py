"""A call's arguments go into the request here, as values and never as structure."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from robotd.common.errors import Refusal
from robotd.features.lookups.format import PLACEHOLDER, Request, climbs
from robotd.features.lookups.settings import Origin, split

MAX_ARGUMENT_CHARS = 2000
MAX_REQUEST_CHARS = 32 << 10  # one argument may be written in many places


class Filled(NamedTuple):
    """`path` and `query` are escaped already. With a `body` it is a POST."""

    origin: Origin
    path: str
    query: str
    headers: Mapping[str, str]
    body: dict[str, Any] | None


def fill(request: Request, arguments: Mapping[str, Any]) -> Filled:
    """Raises Refusal for an argument that cannot be sent."""
    for name, value in arguments.items():
        if isinstance(value, str) and len(value) > MAX_ARGUMENT_CHARS:
            raise _refused(f"`{name}` has over {MAX_ARGUMENT_CHARS} characters. Send fewer.")
    origin, template = split(request.url)
    assert origin
    written = PLACEHOLDER.findall(f"{template} {request.query} {request.body}")
    if sum(len(str(arguments.get(name))) for name in written) > MAX_REQUEST_CHARS:
        raise _refused(f"The request would have over {MAX_REQUEST_CHARS} characters. Send fewer.")
    path = "/".join(_segment(part, arguments) for part in template.split("/"))
    # A server takes a blank filter for none, and answers another question.
    for value in request.query.values():
        if (alone := PLACEHOLDER.fullmatch(str(value))) and not str(arguments[alone[1]]).strip():
            raise _refused(f"`{alone[1]}` is blank. Give it a value, or leave it out if it is optional.")
    pairs = [(name, _text(value)) for name, value in _filled(request.query, arguments).items()]
    body = None if request.body is None else _filled(request.body, arguments)
    return Filled(origin, path, encode_query(pairs), request.headers, body)


def encode_query(pairs: list[tuple[str, str]]) -> str:
    return urlencode(pairs, safe=",", quote_via=quote)


def _segment(template: str, arguments: Mapping[str, Any]) -> str:
    """Escaping is not enough: proxies decode a path, and some fold Unicode, before they route it."""
    names = PLACEHOLDER.findall(template)
    plain = {name: unicodedata.normalize("NFKC", _text(arguments[name])) for name in names}
    whole = PLACEHOLDER.sub(lambda found: plain[found[1]], template)
    for name, text in plain.items():
        if re.search(r"[/\\%;?#]", text) or not text.isprintable() or climbs(text) or climbs(whole):
            raise _refused(
                f"`{name}` is part of the path, so it cannot be empty or only dots, nor hold / \\ % ; ? # "
                "or a control character."
            )
    return PLACEHOLDER.sub(lambda found: quote(_text(arguments[found[1]]), safe=""), template)


def _filled(value: Any, arguments: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its argument's type, and is left out if its argument is."""
    if isinstance(value, dict):
        return {key: it for key, item in value.items() if (it := _filled(item, arguments)) is not None}
    if isinstance(value, list):
        return [it for item in value if (it := _filled(item, arguments)) is not None]
    if not isinstance(value, str):
        return value
    if alone := PLACEHOLDER.fullmatch(value):
        return arguments[alone[1]]
    return PLACEHOLDER.sub(lambda found: _text(arguments[found[1]]), value)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    # Never with an exponent: a longitude near Greenwich is not 1e-05.
    return f"{Decimal(repr(value)).normalize():f}" if isinstance(value, float) else str(value)


def _refused(fact: str) -> Refusal:
    return Refusal("lookup.argument", f"{fact} Nothing was sent.")
