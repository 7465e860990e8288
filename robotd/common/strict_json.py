"""The checks on JSON that someone else wrote: depth, bulk, repeated keys, odd numbers and broken Unicode."""

import json
import math
import re
from functools import reduce
from typing import Any

from robotd.common.schema import Mismatch, child, printable

MAX_DEPTH = 32  # A choice: our deepest format has 6 levels.

# The closing quote is optional, so that an unclosed string is passed over once and not once per quote.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{},]', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")


class TooDeep(Mismatch):
    def __init__(self, key: str = "") -> None:
        super().__init__(f"{_subject(key)} is nested more than {MAX_DEPTH} levels deep. Flatten it.")


class TooMany(Mismatch):
    """There are more items than the reader allows."""


def loads(text: str, max_items: float = math.inf) -> object:
    """Raises Mismatch or JSONDecodeError. NaN and huge numbers get through, for `check` to name."""
    measure(text, max_items)
    return _DECODER.decode(text)


def measure(text: str, max_items: float = math.inf) -> None:
    """Raises TooDeep or TooMany before a parser spends time or stack on either."""
    depth, key = 0, ""
    for count, match in enumerate(_TOKEN.finditer(text)):
        token = text[match.start()]
        if token in "[{":
            depth += 1
        elif token in "]}":
            depth -= 1
        elif token == '"' and depth == 1:
            key = match[0][:80].strip('"')
        if depth > MAX_DEPTH:
            raise TooDeep(printable(key))
        if count > max_items:
            last = f", the last in `{printable(key)}`" if key else ""
            raise TooMany(f"there are over {max_items} items{last}. Give fewer.")


def check(document: object, largest: float = math.inf, key: str = "") -> None:
    """Raises Mismatch for what is too deep, not Unicode, not finite, over 64 bits or over `largest` in size.

    It serves for decoded TOML too. `key` is the document's place in a larger one.
    """

    def visit(value: object, path: tuple[object, ...]) -> None:
        if isinstance(value, dict | list | tuple):
            if len(path) >= MAX_DEPTH:
                raise TooDeep(child(key, path[0]))
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                visit(name, inner := (*path, name))
                visit(item, inner)
        elif fault := _fault(value, largest):
            raise Mismatch(f"{_subject(reduce(child, path, key))} {fault}")

    visit(document, ())


def _fault(value: object, largest: float) -> str | None:
    if isinstance(value, str):
        broken = not value.isascii() and _SURROGATE.search(value)
        return "holds a broken Unicode escape. Retype it." if broken else None
    if isinstance(value, float) and not math.isfinite(value):
        return f"is {value}. Give a finite number."
    limit = min(largest, (1 << 63) - 1) if isinstance(value, int) else largest
    if isinstance(value, int | float) and abs(value) > limit:
        return f"is too large a number. Give one of at most {limit:.2g} in size."
    return None


def _subject(key: str) -> str:
    return f"`{printable(key, 160)}`" if key else "it"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise Mismatch(f"the key `{printable(key)}` is given twice. Keep one.")
        table[key] = value
    return table


def _integer(digits: str) -> int:
    # Python refuses to read thousands of digits. The first 21 are already too large for `check`.
    return int(digits[:21])


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_int=_integer)
