"""The lookup file format (version 1). All that can be judged from the file alone is judged here."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from robotd.common import skill_files
from robotd.common.arguments import SCALARS, Parameter, Scalar
from robotd.common.schema import Mismatch, child, printable, suggest
from robotd.features.lookups.settings import Origin, origin, split

MAX_BYTES = 8 << 10  # a choice: what a person can be expected to read

PLACEHOLDER = re.compile(r"\{([^{}\s\"]*)\}")
# Many other headers can send a request to another host or path, or change its method.
_HEADER = r"(?i)accept|accept-language|[a-z0-9-]{1,48}-version"
# No escaped dot, slash, backslash or percent sign: a server that decodes early would read another path.
_SEGMENT = r"(?i)(?:[a-z0-9_.~,;:@+=!$&'()*-]|%(?!2e|2f|5c|25|[01])[0-9a-f]{2})*"
_Path = Annotated[str, Meta(max_length=200)]
_Line = Annotated[str, Meta(max_length=300)]


class Request(Struct, frozen=True, kw_only=True):
    url: Annotated[str, Meta(max_length=1000)]
    method: Literal["GET", "POST"] = "GET"
    query: Annotated[dict[str, Scalar], Meta(max_length=32)] = {}
    headers: Annotated[dict[str, str], Meta(max_length=8)] = {}
    body: dict[str, Any] | None = None
    secret: str | None = None
    timeout_s: Annotated[float, Meta(ge=0.1, le=20)] = 10.0
    interval_s: Annotated[float, Meta(ge=0.1, le=3600)] = 1.0
    cache_s: Annotated[float, Meta(ge=0, le=7 * 86400)] = 0.0


class Field(Struct, frozen=True, kw_only=True):
    """Of several paths, the first that the reply has is taken."""

    path: _Path | Annotated[tuple[_Path, ...], Meta(min_length=1, max_length=4)]
    type: Literal["number", "integer", "string", "boolean"] = "string"
    optional: bool = False
    times: str | None = None
    labels: dict[str, _Line] = {}

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path


class Reading(Struct, frozen=True, kw_only=True):
    fields: Annotated[dict[str, Field], Meta(min_length=1, max_length=32)]
    each: _Path | None = None
    max_items: Annotated[int, Meta(ge=1, le=50)] = 10
    error: _Path | None = None


class Lookup(Struct, frozen=True, kw_only=True):
    version: Literal[1]
    name: str
    summary: Annotated[str, Meta(min_length=1, max_length=300)]
    effect: str = "inform"
    credit: _Line = ""
    builtin: Literal["units"] | None = None
    hosts: Annotated[tuple[str, ...], Meta(max_length=8)] = ()
    parameters: Annotated[dict[str, Parameter], Meta(max_length=skill_files.MAX_PARAMETERS)] = {}
    request: Request | None = None
    reply: Reading | None = None

    def origins(self) -> list[Origin]:
        """Where it may go, the request's own first. All have the request's scheme."""
        first = self.request and split(self.request.url)[0]
        if not first:
            return []
        return [*dict.fromkeys(filter(None, [first, *(origin(first.scheme, it) for it in self.hosts)]))]


def parse(text: str, label: str = "lookup") -> Lookup:
    """Raises SetupError. Whether the owner's config lets it go there is for `Bounds` to say."""
    return skill_files.parse(text, label, Lookup, _check, MAX_BYTES, "Shorten it.")


def climbs(segment: str) -> bool:
    """Whether some server would read this part of a path as `.`, `..` or nothing."""
    return not segment.partition(";")[0].strip(". ")


def _check(it: Lookup) -> None:
    skill_files.check_heading(it.name, it.summary, it.parameters)
    if it.effect != "inform":
        raise Mismatch(
            f'`effect` is "{printable(it.effect)}", and a lookup can only inform. '
            "What senses or actuates must be a driver."
        )
    if it.builtin:
        if it.hosts or it.parameters or it.request or it.reply:
            raise Mismatch("a `builtin` has no `hosts`, `parameters`, `request` or `reply`. Remove them.")
        return
    if it.request is None or it.reply is None:
        raise Mismatch(f"`{'reply' if it.request else 'request'}` is missing. Add it.")
    _check_origin(it, it.request)
    used = _check_request(it, it.request) | _check_fields(it, it.reply)
    for name in it.parameters.keys() - used:
        raise Mismatch(f"`parameters.{name}` is used nowhere. Write {{{name}}} in the request, or remove it.")


def _check_origin(it: Lookup, request: Request) -> None:
    if "{" in "/".join(request.url.split("/")[:3]):
        raise Mismatch(
            "`request.url` lets an argument change its scheme, host or port. Write those out, with a slash "
            "after them."
        )
    if re.search("[?#]", request.url):
        raise Mismatch("`request.url` has a query or a fragment. Put the query under `request.query`.")
    where, _ = split(request.url)
    if where is None:
        raise Mismatch(
            '`request.url` must begin like "https://example.org/", with a plain name or address and no user.'
        )
    for host in it.hosts:
        if origin(where.scheme, host) is None:
            raise Mismatch(
                f'`hosts` has "{printable(host)}". Give a name or an address, and a port if it is not the '
                "usual one, with no scheme or wildcard."
            )
    if where not in (origin(where.scheme, host) for host in it.hosts):
        raise Mismatch(f"`request.url` is at {where.authority}, which `hosts` does not list. List it.")


def _check_request(it: Lookup, request: Request) -> set[str]:
    """Gives the parameters that it uses."""
    _, path = split(request.url)
    segments = PLACEHOLDER.sub("x", path).split("/")[1:]
    for index, segment in enumerate(segments, 1):
        trailing_slash = index == len(segments) and not segment
        if not re.fullmatch(_SEGMENT, segment, re.ASCII) or (climbs(segment) and not trailing_slash):
            raise Mismatch(
                f'`request.url` has "{printable(segment)}" in its path, which could lead to another. '
                "Write the path plainly."
            )
    for name, value in request.headers.items():
        key = child("request.headers", name)
        if "{" in name + value:
            raise Mismatch(f"`{key}` lets an argument change a header. Write it out.")
        if not re.fullmatch(_HEADER, name, re.ASCII):
            raise Mismatch(
                f"`{key}` is not a lookup's to set: only Accept, Accept-Language and names that end in "
                "-Version are. For a key, name a `secret`."
            )
        if not re.fullmatch(r"[ -~]{1,200}", value):
            raise Mismatch(f"`{key}` must be one short line of ASCII. Retype it.")
    if (request.body is None) != (request.method == "GET"):
        raise Mismatch('`request.body` and `method = "POST"` go together. Give both, or neither.')
    used = set()
    for key, text in [
        ("request.url", path),
        *_texts(request.query, "request.query"),
        *_texts(request.body or {}, "request.body"),
    ]:
        for name in PLACEHOLDER.findall(text):
            if name not in it.parameters:
                hint = suggest(name, it.parameters)
                raise Mismatch(f"`{key}` has {{{printable(name)}}}, which is no parameter. {hint}")
            if _may_be_absent(it.parameters[name]) and text != f"{{{name}}}":
                raise Mismatch(f"`{key}` has the optional {{{name}}} inside other text. Give it a default.")
            blank = not str(it.parameters[name].default).strip()
            if blank and text == f"{{{name}}}" and key.startswith("request.query"):
                raise Mismatch(f"`{key}` has {{{name}}}, whose default is blank. Make it `optional` instead.")
            used.add(name)
    return used


def _texts(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            if "{" in name:
                raise Mismatch(f"`{child(key, name)}` lets an argument choose a key. Write it out.")
            yield from _texts(item, child(key, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, child(key, index))
    elif isinstance(value, str):
        yield key, value
    elif not isinstance(value, int | float):
        raise Mismatch(f"`{key}` is a date or a time, which JSON lacks. Put quotes around it.")


def _check_fields(it: Lookup, reply: Reading) -> set[str]:
    _check_paths((reply.each or "",), "reply.each")
    _check_paths((reply.error or "",), "reply.error")
    for name, field in reply.fields.items():
        key = child("reply.fields", name)
        _check_paths(field.paths, f"{key}.path")
        if not re.fullmatch(skill_files.NAME, name):
            raise Mismatch(f"`{key}`: use up to 40 lower-case letters, digits and underscores as its name.")
        if field.labels and field.type != "string":
            raise Mismatch(f"`{key}.labels` are for a string. Remove them, or its `type`.")
        if field.times is not None:
            factor = it.parameters.get(field.times)
            numeric = factor and factor.type in ("number", "integer") and not _may_be_absent(factor)
            if not numeric or field.type != "number":
                raise Mismatch(f"`{key}.times` is for a number, and names a number that is always given.")
    return {field.times for field in reply.fields.values() if field.times}


def _check_paths(paths: tuple[str, ...], key: str) -> None:
    for path in paths:
        if path and not all(part and part == part.strip() for part in path.split(".")):
            raise Mismatch(
                f'`{key}` has "{printable(path)}". Join keys and indices with dots, as in routes.0.name.'
            )


def _may_be_absent(parameter: Parameter) -> bool:
    return parameter.optional and parameter.default is None


def result_shape(reply: Reading) -> Any:
    """The type of a reply's `result`."""
    fields: list[Any] = []
    for name, field in reply.fields.items():
        kind = SCALARS[field.type]
        fields.append((name, kind | None, None) if field.optional else (name, kind))
    item = msgspec.defstruct("Result", fields, frozen=True, kw_only=True)
    return item if reply.each is None else list[item]  # type: ignore[valid-type]
