"""From a caller's bytes to typed arguments, or a rejection that names the field."""

import json
from typing import TypeVar

import msgspec

from robotd.common import strict_json
from robotd.common.schema import Mismatch, conform, printable
from robotd.dispatch.ports import Rejected

MAX_BODY_BYTES = 1 << 20
# Bounds the time that one request can hold the event loop. No skill needs a tenth of it.
MAX_VALUES = 4096
# Beyond any place or amount, and small enough that squaring it cannot overflow.
MAX_MAGNITUDE = 1e15

_CODES: dict[type, tuple[int, str]] = {
    strict_json.TooDeep: (400, "request.too_deep"),
    strict_json.TooMany: (413, "request.too_large"),
}

A = TypeVar("A", bound=msgspec.Struct)


def parse(body: bytes) -> object:
    """An empty body means no arguments. NaN and infinity get through, for `validate` to name."""
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Rejected(400, "request.json", "The body is not UTF-8. Send a JSON object.") from None
    if not text or text.isspace():
        return {}
    try:
        return strict_json.loads(text, MAX_VALUES)
    except json.JSONDecodeError as error:
        raise Rejected(400, "request.json", f"The body is invalid JSON: {error}.") from None
    except Mismatch as error:
        raise _rejected("The body", error) from None


def validate(arguments: object, shape: type[A], what: str) -> A:
    if not isinstance(arguments, dict):
        raise Rejected(400, "request.argument", f"{what} takes a JSON object of named arguments.")
    inspect(arguments, what)
    try:
        return conform(arguments, shape)
    except Mismatch as error:
        raise _rejected(what, error) from None


def inspect(value: object, what: str = "The body") -> None:
    """Raises Rejected for what is too deep, not finite or not Unicode."""
    try:
        strict_json.check(value, MAX_MAGNITUDE)
    except Mismatch as error:
        raise _rejected(what, error) from None


def quoted(text: str) -> str:
    return f"`{printable(text)}`"


def _rejected(what: str, error: Mismatch) -> Rejected:
    return Rejected(*_CODES.get(type(error), (400, "request.argument")), f"{what}: {error}")
