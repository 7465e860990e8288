"""The page of config keys. The settings give types, bounds and defaults, and keys.toml the meanings."""

import dataclasses
import tomllib
from collections.abc import Iterator
from pathlib import Path

from docs.generate import parts
from docs.generate.markdown import Schema, default, kind, options, require_same, table
from firmware_limits.floors import Floors
from robotd.gateway.http.openapi import schema_of

Key = tuple[str, str, str]


def page() -> Iterator[str]:
    meanings = tomllib.loads(Path(__file__).with_name("keys.toml").read_text(encoding="utf-8"))
    keys = {part: list(_keys(schema_of(shape), "")) for part, shape in parts.settings().items()}
    require_same("key", [key for found in keys.values() for key, *_ in found], meanings, "keys.toml")
    yield "# Config keys"
    yield (
        "These are all the keys of `robotd.toml`. [Configuration](../configuration.md) has an example, and "
        "the keys of a grant. An unknown key is an error. A relative path starts at the config's folder. "
        "NAME stands for a name of your own, and `[]` for each table of a list. A key of a table is "
        '"required" only if you give that table.'
    )
    for part, found in keys.items():
        yield f"## {'robotd.toml' if part == parts.CORE else part}"
        rows = ((f"`{key}`", type, value, meanings[key]) for key, type, value in found)
        yield table(("Key", "Type", "Default", "Meaning"), rows)


def _keys(schema: Schema, prefix: str) -> Iterator[Key]:
    for name, shape in schema["properties"].items():
        key, inner = prefix + name, options(shape)[0]
        tables = {".": inner, ".NAME.": inner.get("additionalProperties"), "[].": inner.get("items")}
        if key == "floors":
            yield from _floors()
        elif joint := next(
            (k for k, it in tables.items() if isinstance(it, dict) and "properties" in it), ""
        ):
            yield from _keys(tables[joint] or {}, key + joint)
        else:
            yield key, kind(shape), default(schema, name)


def _floors() -> Iterator[Key]:
    for field in dataclasses.fields(Floors):
        way = "higher" if field.name.startswith("min_") else "lower"
        yield f"floors.{field.name}", f"number, the default or {way}", f"`{field.default}`"
