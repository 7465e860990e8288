"""Fit decoded JSON or TOML to a type, and say exactly which key is wrong when it does not fit.

msgspec decides what is valid. Its own messages hide dictionary keys (which motor? which arm?) and suggest
nothing for a typo, so the document is also walked here.
"""

import functools
import json
import types
from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import inspect

T = TypeVar("T")

_PLAIN_WORDS: dict[type, str] = {
    inspect.FloatType: "a number",
    inspect.IntType: "a whole number",
    inspect.StrType: "text",
    inspect.BoolType: "true or false",
    **dict.fromkeys((inspect.ListType, inspect.TupleType, inspect.VarTupleType), "a list"),
    **dict.fromkeys((inspect.SetType, inspect.FrozenSetType), "a list"),
    **dict.fromkeys((inspect.DictType, inspect.StructType), "a table of keys"),
}
_BOUNDS = {
    "gt": ">",
    "ge": ">=",
    "lt": "<",
    "le": "<=",
    "min_length": "of length >=",
    "max_length": "of length <=",
    "pattern": "matching regex",
}


class Mismatch(Exception):
    """A fault in a document. The message names the key but not the file. `key` is its path, if known."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def conform(document: object, type: type[T], key: str = "") -> T:
    """`document` as `type`. Raises Mismatch, also for a key that a struct does not declare."""
    try:
        result = msgspec.convert(document, type)
    except msgspec.ValidationError as error:
        _walk(document, type, key, error)
        raise _explain(document, type, key, error) from None
    _walk(document, type, key, None)
    return result


def printable(text: str, limit: int = 60) -> str:
    """Someone else's text, cut short and with control characters escaped, fit for a terminal or a log."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return shown + "..." if len(text) > limit else shown


def suggest(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest of `known`, or else all of them."""
    import difflib

    if near := difflib.get_close_matches(word[:100].lower(), known, n=1):
        return f"Did you mean `{printable(near[0])}`?"
    return f"Choose from: {printable(', '.join(known), 600)}." if known else "Remove it."


def child(key: str, name: object) -> str:
    """The path of an item below `key`."""
    if isinstance(name, int):
        return f"{key}[{name}]"
    return f"{key}.{printable(str(name))}" if key else printable(str(name))


def _walk(value: object, type: Any, key: str, error: msgspec.ValidationError | None) -> None:
    """Raise for an unknown or missing key or, if `value` is known not to fit, for its innermost fault."""
    for name, item, item_type in _items(value, type, key):
        inner = None
        if error:
            try:
                msgspec.convert(item, item_type)
            except msgspec.ValidationError as found:
                inner = found
        if inner or isinstance(item, dict | list):
            _walk(item, item_type, child(key, name), inner)
        if inner:
            raise _explain(item, item_type, child(key, name), inner) from None


def _items(value: object, type: Any, key: str) -> Iterator[tuple[object, object, Any]]:
    for option in _options(type):
        origin, args = get_origin(option), get_args(option)
        if isinstance(value, dict) and origin is dict:
            if args[0] is not str:
                yield from ((name, name, args[0]) for name in value)
            yield from ((name, item, args[1]) for name, item in value.items())
        elif isinstance(value, dict) and hasattr(option, "__struct_fields__"):
            fields = fields_of(option)
            for name in value:
                if name not in fields:
                    unknown = child(key, name)
                    raise Mismatch(f"unknown key `{unknown}`. {suggest(str(name), fields)}", unknown)
            for name, field in fields.items():
                if field.required and name not in value:
                    raise Mismatch(f"`{child(key, name)}` is missing. Add it.", key)
            yield from ((name, item, fields[name].type) for name, item in value.items())
        elif isinstance(value, list) and origin is tuple and ... not in args:
            yield from zip(range(len(value)), value, args, strict=False)
        elif isinstance(value, list) and origin in (list, tuple, set, frozenset):
            yield from ((index, item, args[0]) for index, item in enumerate(value))


@functools.lru_cache(maxsize=1024)  # bounded, since each draft of a recipe may bring a new type
def fields_of(struct: Any) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(struct)}


def _options(type: Any) -> list[Any]:
    if get_origin(type) is Annotated:
        return _options(get_args(type)[0])
    if get_origin(type) in (Union, types.UnionType):
        return [option for member in get_args(type) for option in _options(member)]
    return [type]


def _explain(value: object, type: Any, key: str, error: msgspec.ValidationError) -> Mismatch:
    """Says what the type takes. Where the fault is not one of type or bounds, msgspec's words are kept."""
    kinds = _kinds(inspect.type_info(type))
    choices = [json.dumps(it) for o in _options(type) if get_origin(o) is Literal for it in get_args(o)]
    expected = [_described(kind, value) for kind in kinds if kind.__class__ in _PLAIN_WORDS]
    reason = f"Expected {' or '.join(dict.fromkeys(choices + expected))}"
    is_struct = isinstance(value, dict) and any(isinstance(kind, inspect.StructType) for kind in kinds)
    if error.__cause__ or is_struct or not (choices or expected):
        reason = str(error.__cause__ or error)
    shown = printable(json.dumps(value, default=str, ensure_ascii=False, skipkeys=True))
    return Mismatch(f"{f'`{key}`' if key else 'it'} is {shown}. {printable(reason, 200)}.", key)


def _kinds(info: inspect.Type) -> list[inspect.Type]:
    if isinstance(info, inspect.Metadata):
        return _kinds(info.type)
    if isinstance(info, inspect.UnionType):
        return [kind for member in info.types for kind in _kinds(member)]
    return [info]


def _described(kind: inspect.Type, value: object) -> str:
    if isinstance(kind, inspect.TupleType):
        return f"a list of length {len(kind.item_types)}"
    if isinstance(kind, inspect.StructType) and kind.array_like:
        return f"a list of {', '.join(field.name for field in kind.fields)}"
    bounds = [
        f"{words} {bound!r}"
        for name, words in _BOUNDS.items()
        if (bound := getattr(kind, name, None)) is not None and (name != "pattern" or isinstance(value, str))
    ]
    return f"{_PLAIN_WORDS[type(kind)]} {' and '.join(bounds)}".rstrip()
