"""The types that a file gives to a skill's arguments, or to a driver's config.

A driver's manifest may use every key of `Field`. A recipe or a lookup may use those of `Parameter`.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct

from robotd.common.schema import Mismatch, child, conform, printable

# All are choices.
MAX_FIELDS = 64
MAX_NESTING = 4
_LONGEST = {"string": 4096, "list": 256, "map": 256}
_NAME = r"[A-Za-z][\w.-]{0,63}"

Number = Annotated[float, Meta(ge=-1e15, le=1e15)]
Text = Annotated[str, Meta(max_length=1000)]
PATHS = ("secret", "device", "path")
Scalar = bool | int | float | str
SCALARS: dict[str, Any] = {"number": float, "integer": int, "boolean": bool, "string": str}
SCALARS |= dict.fromkeys(PATHS, str)
_KEYS = {
    "min": ("number", "integer"),
    "max": ("number", "integer"),
    "choices": ("string",),
    "max_length": ("string", "list", "map"),
    "items": ("list", "map"),
    "fields": ("table",),
    "limit": ("number", "integer", "string"),
    "default": ("number", "integer", "boolean", "string", "list", "map", "table"),
}


class Field(Struct, frozen=True, omit_defaults=True):
    """A value outside `min` and `max` is malformed. One outside its `limit` is refused or clamped."""

    type: Literal[
        "number", "integer", "boolean", "string", "list", "map", "table", "secret", "device", "path"
    ]
    description: Text = ""
    default: Any = None
    optional: bool = False
    min: Number | None = None
    max: Number | None = None
    choices: Annotated[tuple[Text, ...], Meta(min_length=1, max_length=256)] | None = None
    max_length: Annotated[int, Meta(ge=1, le=1 << 14)] | None = None
    items: "Field | None" = None
    fields: "dict[str, Field] | None" = None
    limit: str | None = None
    example: Any = None

    @property
    def longest(self) -> int | None:
        return self.max_length or _LONGEST.get(self.type)


class Parameter(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One plain value. It is required unless it has a `default` or is `optional`."""

    type: Literal["number", "integer", "string", "boolean"]
    description: Annotated[str, Meta(max_length=200)] = ""
    default: Scalar | None = None
    optional: bool = False
    min: int | float | None = None
    max: int | float | None = None
    choices: Annotated[tuple[str, ...], Meta(max_length=64)] = ()

    items: ClassVar[None] = None
    fields: ClassVar[None] = None
    example: ClassVar[None] = None
    longest: ClassVar[None] = None


def walk(fields: Mapping[str, Field], key: str, depth: int = 1) -> Iterator[tuple[str, Field, int]]:
    """Each field at any depth, with its place in the manifest."""
    for name, field in fields.items():
        yield (at := child(key, name)), field, depth
        if field.items:
            yield from walk({"items": field.items}, at, depth + 1)
        yield from walk(field.fields or {}, f"{at}.fields", depth + 1)


def check_fields(fields: Mapping[str, Field], key: str, config: bool) -> None:
    """Raises Mismatch."""
    everything = list(walk(fields, key))
    for at, names in ((key, fields), *((at, it.fields or {}) for at, it, _ in everything)):
        if len(names) > MAX_FIELDS:
            raise Mismatch(f"`{at}` has over {MAX_FIELDS} fields. Use a map.")
        for name in names:
            if not re.fullmatch(_NAME, name, re.A):
                raise Mismatch(f'`{at}` names "{printable(name)}". Use letters, digits and underscores.')
    for at, field, depth in reversed(everything):
        if depth > MAX_NESTING:
            raise Mismatch(f"`{at}` is nested over {MAX_NESTING} deep. Flatten it.")
        for name, types in _KEYS.items():
            if getattr(field, name) is not None and field.type not in types:
                raise Mismatch(f"`{at}.{name}` is not for a {field.type}. Remove it.")
        if field.type in PATHS and not config:
            raise Mismatch(f"`{at}` is a {field.type}, which only the config can hold. Use a string.")
        if field.default is not None and any(it.type in PATHS for _, it, _ in walk({"": field}, "")):
            raise Mismatch(f"`{at}.default` would name a file or device, as only the owner may. Remove it.")
        if field.limit and config:
            raise Mismatch(f"`{at}.limit` is for a skill's argument. Remove it.")
        for name in ("items", "fields"):
            if field.type in _KEYS[name] and not getattr(field, name):
                raise Mismatch(f"`{at}.{name}` is missing. Say what the {field.type} holds.")
        low, high = _ends(field)
        if low is not None and high is not None and low > high:
            raise Mismatch(f"`{at}` has min {low:g} above max {high:g}. Swap them.")
        for name in ("default", "example"):
            if (value := getattr(field, name)) is not None:
                conform(value, type_of(field, "Value"), f"{at}.{name}")


def check_parameter(it: Parameter, key: str) -> None:
    """Raises Mismatch."""
    bounds = [bound for bound in (it.min, it.max) if bound is not None]
    if (bounds and it.type not in ("number", "integer")) or (it.choices and it.type != "string"):
        raise Mismatch(f"`{key}`: `min` and `max` are for numbers, and `choices` for a string. Remove it.")
    if bounds != sorted(bounds) or (it.type == "integer" and any(type(b) is not int for b in bounds)):
        raise Mismatch(f"`{key}`: give `min` no higher than `max`, and whole numbers for an integer.")
    if it.default is not None:
        conform(it.default, type_of(it, "Value"), f"{key}.default")


def type_of(field: Field | Parameter, name: str) -> Any:
    """`name` is for the structs inside it, which OpenAPI lists by name."""
    examples = None if field.example is None else [field.example]
    told = Meta(description=field.description or None, examples=examples)
    longest = field.longest
    kind: Any
    if field.choices:
        kind = Literal[field.choices]
    elif field.fields:
        kind = struct_of(field.fields, name)
    elif field.items:
        item = type_of(field.items, name)
        kind = list[item] if field.type == "list" else dict[str, item]  # type: ignore[valid-type]
        kind = Annotated[kind, Meta(max_length=longest)]
    else:
        low, high = _ends(field)
        kind = Annotated[SCALARS[field.type], Meta(max_length=longest) if longest else Meta(ge=low, le=high)]
    return Annotated[kind, told]


def struct_of(fields: Mapping[str, Field | Parameter], name: str, base: type[Struct] = Struct) -> Any:
    declared: list[Any] = []
    for index, (key, field) in enumerate(fields.items()):
        kind, given = type_of(field, f"{name}_{index}"), {}
        if field.default is not None:
            # A recipe may pass its default on to a step that takes only whole numbers, so 1 must stay 1.
            default: Any = field.default
            if isinstance(field, Field):
                default = msgspec.convert(default, kind)
            given = {"default_factory": default.copy} if field.items else {"default": default}
        elif field.optional:
            kind, given = kind | None, {"default": None}
        # A field's name need not be an identifier.
        attribute = key if isinstance(field, Parameter) else f"field_{index}"
        declared.append((attribute, kind, msgspec.field(name=key, **given)))
    return msgspec.defstruct(
        name, declared, bases=(base,), frozen=True, kw_only=True, forbid_unknown_fields=True
    )


def given(value: Struct) -> dict[str, Any]:
    """Plain data, without what was left out."""

    def kept(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: kept(inner) for key, inner in item.items() if inner is not None}
        return [kept(inner) for inner in item] if isinstance(item, list) else item

    return dict(kept(msgspec.to_builtins(value)))


def _ends(field: Field | Parameter) -> tuple[float | None, float | None]:
    if field.type != "integer":
        return field.min, field.max
    return (
        None if field.min is None else -int(-field.min // 1),
        None if field.max is None else int(field.max // 1),
    )


def map_values(field: Field, value: Any, key: str, change: Callable[[Field, Any, str], object]) -> Any:
    """`value`, with `change(field, item, key)` in place of each item that is neither a list nor a table."""
    if field.items and isinstance(value, list):
        return [map_values(field.items, item, child(key, n), change) for n, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            name: map_values(field.items or (field.fields or {})[name], item, child(key, name), change)
            for name, item in value.items()
        }
    return change(field, value, key)
