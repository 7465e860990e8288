"""Tables, and JSON Schemas in words."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

Schema = dict[str, Any]

_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "table"}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "to below"}


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(heads), "|---" * len(heads) + "|", *map(line, rows)])


def names(items: Iterable[str]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def options(schema: Schema) -> list[Schema]:
    """Each shape that it may take, other than null."""
    found = [it for option in schema["anyOf"] for it in options(option)] if "anyOf" in schema else [schema]
    return [option for option in found if option.get("type") != "null"]


def kind(schema: Schema) -> str:
    """Its type and its bounds."""
    return ", or ".join(dict.fromkeys(map(_kind, options(schema))))


def default(owner: Schema, name: str) -> str:
    """Of one of the object's fields."""
    if name in owner.get("required", ()):
        return "required"
    value = owner["properties"][name].get("default")
    return "none" if value in (None, "", [], (), {}) else f"`{json.dumps(value)}`"


def description(schema: Schema) -> str:
    return next((it["description"] for it in (schema, *options(schema)) if "description" in it), "")


def fields(schema: Schema) -> str:
    """The names in an object, with `?` after each that may be absent, and those of the objects in it."""
    return "; or ".join(f"`{_fields(option, 2)}`" for option in options(schema))


def require_same(what: str, in_code: Collection[str], described: Collection[str], file: str) -> None:
    missing, stale = sorted(set(in_code) - set(described)), sorted(set(described) - set(in_code))
    if missing or stale:
        raise ValueError(f"docs/generate/{file} must describe each {what}. Add {missing}. Remove {stale}.")


def _fields(schema: Schema, depth: int) -> str:
    def field(name: str, shape: Schema) -> str:
        inner = next(iter(options(shape)), {})
        mark = "" if name in schema.get("required", ()) else "?"
        if depth > 1 and "properties" in inner:
            return f"{name}{mark}: {_fields(inner, depth - 1)}"
        if depth > 1 and isinstance(inner.get("items"), dict) and "properties" in inner["items"]:
            return f"{name}{mark}: [{_fields(inner['items'], depth - 1)}]"
        return name + mark

    return "{" + ", ".join(field(*it) for it in schema.get("properties", {}).items()) + "}"


def _kind(schema: Schema) -> str:
    if "enum" in schema:
        return " or ".join(f"`{json.dumps(choice)}`" for choice in schema["enum"])
    if "prefixItems" in schema:
        items = [kind(item) for item in schema["prefixItems"]]
        return f"list of {len(items)} ({'; '.join(dict.fromkeys(items))})"
    if schema.get("type") == "array":
        most = f" of up to {schema['maxItems']}" if "maxItems" in schema else ""
        return f"list{most} ({kind(schema.get('items', {}))})"
    if "properties" in schema:
        return fields(schema)
    if isinstance(schema.get("additionalProperties"), dict):
        return f"table ({kind(schema['additionalProperties'])})"
    name: str = schema.get("type", "anything")
    words = [_WORDS.get(name, name)]
    words += [f"{word} {schema[key]:.10g}" for key, word in _BOUNDS.items() if key in schema]
    if "maxLength" in schema:
        words.append(f"of up to {schema['maxLength']} characters")
    return " ".join(words)
