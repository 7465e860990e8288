"""A provider is trusted no more than a caller. Only the fields that the lookup declares leave this module."""

import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import msgspec

from robotd.common import skill_files, strict_json
from robotd.common.errors import Refusal
from robotd.common.fetch import Response
from robotd.common.schema import printable
from robotd.features.lookups.format import Field, Reading

# All are choices.
MAX_BYTES = 256 << 10  # as it comes, and again once it is decompressed
MAX_TEXT_CHARS = 4000
MAX_RESULT_BYTES = 32 << 10

_NUMBER = r"-?[0-9]{1,15}(\.[0-9]{1,30})?"
# Controls but the tab and line feed, what reorders text, and the tags that a model reads and no person sees.
_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]")
_REMOVED = "[removed]"


def unusable(fact: str) -> Refusal:
    return Refusal("lookup.reply", f"The provider's reply {fact}, so there is no answer.")


def too_large() -> Refusal:
    return unusable(f"is over {MAX_BYTES >> 10} KiB")


def read(response: Response, reading: Reading, arguments: Mapping[str, Any], secret: str) -> Any:
    """The `result`. Raises Refusal."""
    status, headers, body = response
    encoding = headers.get("Content-Encoding", "").lower()
    if not 200 <= status < 300:
        document = None
        with suppress(Refusal):
            document = _decode(encoding, body, secret)
        raise _failed(f"answered with status {status}", _complaint(document, reading, secret))
    document = _decode(encoding, body, secret)
    if said := _complaint(document, reading, secret):
        raise _failed("has no answer", said)

    def pick(item: object) -> dict[str, Any]:
        return {name: _field(item, field, arguments, secret) for name, field in reading.fields.items()}

    result: Any
    if reading.each is None:
        result = pick(document)
    elif isinstance(items := _at(document, reading.each), list):
        result = [pick(item) for item in items[: reading.max_items]]
    else:
        raise unusable(f"has no list at `{printable(reading.each)}`" if reading.each else "is not a list")
    if len(msgspec.json.encode(result)) > MAX_RESULT_BYTES:
        raise unusable(f"gives a result of over {MAX_RESULT_BYTES >> 10} KiB")
    return result


def _decode(encoding: str, body: bytes, secret: str) -> object:
    if encoding == "gzip":
        inflating = zlib.decompressobj(zlib.MAX_WBITS | 16)
        with suppress(zlib.error):
            body = inflating.decompress(body, MAX_BYTES + 1)
        if len(body) > MAX_BYTES:
            raise too_large()
        if not inflating.eof:
            raise unusable("is broken gzip")
    elif encoding not in ("", "identity"):
        raise unusable("is in an encoding that was not asked for")
    try:
        text = body.decode("utf-8-sig")
        strict_json.measure(text)
        return msgspec.json.decode(text.replace(secret, _REMOVED) if secret else text)
    except strict_json.TooDeep:
        raise unusable(f"nests over {strict_json.MAX_DEPTH} levels deep") from None
    except ValueError:
        raise unusable("is not JSON") from None


def _complaint(document: object, reading: Reading, secret: str) -> str:
    said = None if reading.error is None else _at(document, reading.error)
    return printable(_inert(said, secret), 200) if isinstance(said, str) else ""


def _failed(fact: str, said: str) -> Refusal:
    return Refusal("lookup.failed", f"The provider {fact}." + f' It says: "{said}"' * bool(said))


def _at(document: object, path: str) -> object:
    try:
        return skill_files.item_at(document, path) if path else document
    except skill_files.Unresolved:
        return None


def _field(item: object, field: Field, arguments: Mapping[str, Any], secret: str) -> object:
    value = next((it for path in field.paths if (it := _at(item, path)) is not None), None)
    if value is None and field.optional:
        return None
    if field.type == "boolean" and isinstance(value, bool):
        return value
    if field.type == "string" and type(value) in (str, int, float):
        text = _inert(str(value), secret)
        return field.labels.get(text, text if len(text) <= MAX_TEXT_CHARS else f"{text[:MAX_TEXT_CHARS]}...")
    # Coordinates and prices often come as text.
    numeric = type(value) in (int, float) or (isinstance(value, str) and re.fullmatch(_NUMBER, value))
    if numeric and abs(number := Decimal(str(value))) <= 10**15:
        if field.type == "number":
            return float(number * Decimal(str(arguments[field.times] if field.times else 1)))
        if field.type == "integer" and number == int(number):
            return int(number)
    raise unusable(f"has no {field.type} at `{printable(field.paths[0])}`")


def _inert(text: str, secret: str) -> str:
    text = _UNSEEN.sub("", text)
    return text.replace(secret, _REMOVED).replace(quote(secret, safe=","), _REMOVED) if secret else text
