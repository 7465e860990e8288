"""From a caller's bytes to typed arguments, or a rejection that names the field."""

import json
import re
from typing import Any, TypeVar

import msgspec

from robotd.common.schema import Mismatch, conform, printable
from robotd.dispatch.ports import Rejected

MAX_BODY_BYTES = 1 << 20
MAX_DEPTH = 32
# Bounds the time that one request can hold the event loop. No skill needs a tenth of it.
MAX_VALUES = 4096
# Beyond any place or amount, and small enough that squaring it cannot overflow.
MAX_MAGNITUDE = 1e15

# The closing quote is optional, so that an unclosed string is passed over once and not once per quote.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{},]', re.DOTALL)

A = TypeVar("A", bound=msgspec.Struct)


def parse(body: bytes) -> object:
    """An empty body means no arguments. NaN and infinity get through, for `validate` to name."""
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Rejected(400, "request.json", "The body is not UTF-8. Send a JSON object.") from None
    if not text or text.isspace():
        return {}
    _measure(text)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise Rejected(400, "request.json", f"The body is invalid JSON: {error}.") from None


def validate(arguments: object, shape: type[A], what: str) -> A:
    if not isinstance(arguments, dict):
        raise _invalid(f"{what} takes a JSON object of named arguments.")
    inspect(arguments)
    try:
        return conform(arguments, shape)
    except Mismatch as error:
        raise _invalid(f"{what}: {error}") from None


def quoted(text: str) -> str:
    return f"`{printable(text)}`"


def _measure(text: str) -> None:
    """Refuse depth and bulk before the parser spends time or stack on them."""
    depth, field = 0, "the body"
    for count, match in enumerate(_TOKEN.finditer(text)):
        token = text[match.start()]
        if token in "[{":
            depth += 1
        elif token in "]}":
            depth -= 1
        elif token == '"' and depth == 1:
            field = quoted(match[0][:80].strip('"'))
        if depth > MAX_DEPTH:
            raise _too_deep(field)
        if count > MAX_VALUES:
            raise Rejected(
                413,
                "request.too_large",
                f"There are over {MAX_VALUES} items, the last in {field}. Send fewer.",
            )


def inspect(value: object, path: str = "", depth: int = 1) -> None:
    """Raises Rejected for what is too deep, not finite or not Unicode."""
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise _too_deep(quoted(path))
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = f"{path}.{str(key)[:80]}" if path else str(key)[:80]
            inspect(key, inner, depth)
            inspect(item, inner, depth + 1)
    elif isinstance(value, int | float):
        if not abs(value) <= MAX_MAGNITUDE:
            raise _invalid(f"{quoted(path)} must be a finite number, at most {MAX_MAGNITUDE:g} in size.")
    elif isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _invalid(f"{quoted(path)} holds half of a surrogate pair. Send valid Unicode.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise _invalid(f"{quoted(key)} is given twice. Send it once.")
        found[key] = value
    return found


def _integer(digits: str) -> int | float:
    # Python refuses to read an integer of thousands of digits; as a float it is named like any other.
    return int(digits) if len(digits) < 20 else float(digits)


def _invalid(detail: str) -> Rejected:
    return Rejected(400, "request.argument", detail)


def _too_deep(field: str) -> Rejected:
    return Rejected(400, "request.too_deep", f"Nesting passes {MAX_DEPTH} levels in {field}. Flatten it.")


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_int=_integer)
