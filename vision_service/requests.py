"""What callers send, read within its limits and checked."""

import asyncio
import base64
import binascii
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from vision_service.boxes import WHOLE, Box
from vision_service.errors import Problem
from vision_service.search import Query

T = TypeVar("T")

MAX_NAMES = 64
MAX_NAME_CHARS = 100
MAX_LOOKS = 8
UPLOAD_S = 10.0
_JSON_SPARE_BYTES = 1 << 16
_OPTIONS = ("name", "region", "max_looks", "min_confidence", "check_colours")


class Picture(Struct):
    image_b64: str


class Named(Picture):
    name: str


class Question(Picture):
    question: Annotated[str, Meta(max_length=2000, pattern=r"\S")]
    model: Annotated[str, Meta(max_length=200)] | None = None


def _too_large(max_bytes: int) -> Problem:
    return Problem("request.too_large", f"The picture is over {max_bytes} bytes. Shrink or compress it.")


async def read_body(request: web.Request, max_bytes: int, spare_bytes: int = 0) -> bytes:
    if (request.content_length or 0) > max_bytes + spare_bytes:
        raise _too_large(max_bytes)
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_S):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > max_bytes + spare_bytes:
                    raise _too_large(max_bytes)
    except TimeoutError:
        raise Problem("request.slow", f"The body took over {UPLOAD_S:g} s. Send it again.") from None
    except web.RequestPayloadError:
        raise Problem("request.invalid", "The body is not framed as HTTP. Send it again.") from None
    return bytes(body)


async def read_json(request: web.Request, shape: type[T], max_bytes: int) -> T:
    body = await read_body(request, max_bytes, max_bytes // 2 + _JSON_SPARE_BYTES)
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=shape)
    except (ValueError, RecursionError) as error:
        raise Problem("request.invalid", f"The JSON body is wrong: {str(error)[:200]}. Correct it.") from None


def picture_bytes(picture: Picture, max_bytes: int) -> bytes:
    """Line breaks and a `data:` prefix, as `base64` and browsers write them, are allowed."""
    text = "".join(re.sub(r"^data:[\w/]{0,40};base64,", "", picture.image_b64).split())
    try:
        data = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        raise Problem("request.invalid", "`image_b64` is not base64. Encode a JPEG or PNG so.") from None
    if len(data) > max_bytes:
        raise _too_large(max_bytes)
    return data


def checked_names(given: Iterable[str]) -> tuple[str, ...]:
    """Each once, and exactly as written, since the answer repeats them."""
    names = tuple(dict.fromkeys(given))
    if not 1 <= len(names) <= MAX_NAMES:
        raise Problem("request.invalid", f"Give 1 to {MAX_NAMES} names, as in ?name=red+cup&name=bowl.")
    for name in names:
        controls = any(unicodedata.category(c) in ("Cc", "Cs") for c in name[:MAX_NAME_CHARS])
        if not name.strip() or len(name) > MAX_NAME_CHARS or controls:
            raise Problem(
                "request.invalid",
                f"{name[:40]!r} is not a name. Give one line of 1 to {MAX_NAME_CHARS} characters.",
            )
    return names


def read_query(request: web.Request) -> Query:
    given = request.query
    for key in given:
        if key not in _OPTIONS:
            raise Problem("request.invalid", f"{key[:40]!r} is unknown. Choose from {', '.join(_OPTIONS)}.")
        if key != "name" and len(given.getall(key)) > 1:
            raise Problem("request.invalid", f"`{key}` is given twice. Keep one.")
    query = Query(checked_names(given.getall("name", [])))
    if "region" in given:
        query = query._replace(region=_region(given["region"]))
    if "max_looks" in given:
        if given["max_looks"] not in map(str, range(1, MAX_LOOKS + 1)):
            raise Problem("request.invalid", f"`max_looks` must be a whole number from 1 to {MAX_LOOKS}.")
        query = query._replace(max_looks=int(given["max_looks"]))
    if "min_confidence" in given:
        if not 0 < (confidence := _number(given["min_confidence"])) <= 1:
            raise Problem("request.invalid", "`min_confidence` must be above 0 and at most 1.")
        query = query._replace(min_confidence=confidence)
    if given.get("check_colours", "true") not in ("true", "false"):
        raise Problem("request.invalid", "`check_colours` must be true or false.")
    return query._replace(check_colours=given.get("check_colours") != "false")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _region(text: str) -> Box:
    edges = [_number(part) for part in text.split(",")]
    if len(edges) != len(WHOLE) or not all(0 <= edge <= 1 for edge in edges) or not Box(*edges).area:
        raise Problem(
            "request.invalid", "`region` must be left,top,right,bottom, from 0 to 1, as in 0,0.5,1,1."
        )
    return Box(*edges)
