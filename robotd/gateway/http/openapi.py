"""OpenAPI 3.1 and `/skills`, drawn from the route table and the skill registry."""

import re
import types
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from robotd import __version__
from robotd.authority.identity import Caller
from robotd.dispatch.registry import (
    Answering,
    Effect,
    Skill,
    needs_approval,
)
from robotd.dispatch.replies import NoReading, Problem
from robotd.dispatch.wording import limits
from robotd.envelope.explain import explain
from robotd.gateway.http.exchange import Route
from robotd.skills.sensing import Observation

SKILL_PATH = "/skill/{name}"

Schema = dict[str, Any]

_WHO = {
    "anyone": "Anyone, with no token.",
    "caller": "By grant.",
    "holder": "The operator, or a token's holder.",
    "operator": "The operator only.",
    "screen": "The robot's own screen only.",
}


class SkillSummary(Struct, frozen=True):
    """`arguments` is a JSON Schema that stands alone. `limits` and `needs_approval` are this caller's."""

    name: str
    effect: Effect
    summary: str
    aliases: tuple[str, ...]
    arguments: Schema
    limits: tuple[str, ...] = ()
    needs_approval: bool = False


class SkillList(Struct, frozen=True):
    """`allows` is the caller's whole grant in words."""

    skills: list[SkillSummary]
    allows: list[str]


def skill_list(skills: Iterable[Skill], caller: Caller) -> SkillList:
    grant = caller.grant

    def entry(skill: Skill) -> SkillSummary:
        asks = needs_approval(caller, skill)
        return replace(summarise(skill), limits=tuple(limits(grant, skill)), needs_approval=asks)

    return SkillList([*map(entry, skills)], explain(grant))


@lru_cache(maxsize=256)
def summarise(skill: Skill) -> SkillSummary:
    return SkillSummary(skill.name, skill.effect, skill.summary, skill.aliases, schema_of(skill.arguments))


@lru_cache(maxsize=1024)
def schema_of(shape: Any) -> Schema:
    """A JSON Schema with no references, which is what tool-calling models need. Do not change it.

    msgspec can decode no union of untagged structs, so it describes none: those are put together here.
    """
    if isinstance(shape, types.UnionType):
        return {"anyOf": [schema_of(option) for option in get_args(shape)]}
    if isinstance(shape, types.GenericAlias) and shape.__origin__ is dict:
        return {"type": "object", "additionalProperties": schema_of(get_args(shape)[1])}
    if shape is Observation:
        fields = {name: schema_of(kind) for name, kind in shape.__annotations__.items()}
        return {
            "type": "object",
            "description": shape.__doc__,
            "properties": fields,
            "required": list(fields),
        }
    schema = msgspec.json.schema(shape)
    inlined: Schema = _inline(schema, schema.pop("$defs", {}))
    return inlined


def _inline(node: Any, definitions: Schema) -> Any:
    if isinstance(node, list):
        return [_inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    target = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
    return {key: _inline(value, definitions) for key, value in (target | node).items() if key != "$ref"}


@lru_cache(maxsize=32)
def document(routes: tuple[Route, ...], skills: tuple[Skill, ...]) -> Schema:
    paths: dict[str, Schema] = {}
    for route in routes:
        if route.path == SKILL_PATH:
            for skill in skills:
                for name in (skill.name, *skill.aliases):
                    paths[f"/skill/{name}"] = {"post": _skill_operation(route, skill, name)}
        else:
            paths.setdefault(route.path, {})[route.method.lower()] = _route_operation(route)
    problem = {"description": "The request was turned away.", "content": _json(schema_of(Problem))}
    return {
        "openapi": "3.1.0",
        "info": {"title": "robotd", "version": __version__, "summary": "Callers propose; robotd decides."},
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Problem": problem},
        },
    }


def _operation(route: Route, name: str, summary: str, content: Schema, body: Any) -> Schema:
    operation: Schema = {
        "operationId": name,
        "summary": summary,
        "description": _WHO[route.who] + (f" Needs one of: {', '.join(route.needs)}." if route.needs else ""),
        "x-who": route.who,
        # The empty requirement is the local grant, which needs no token.
        "security": {"anyone": [], "caller": [{"token": []}, {}]}.get(route.who, [{"token": []}]),
        "responses": {
            "200": {"description": "The answer. A skill's refusal is an answer too.", "content": content},
            "4XX": {"$ref": "#/components/responses/Problem"},
        },
    }
    if body is not None:
        schema = schema_of(body)
        operation["requestBody"] = {"required": bool(schema.get("required")), "content": _json(schema)}
    return operation


def _skill_operation(route: Route, skill: Skill, name: str) -> Schema:
    reply = skill.reply | NoReading if isinstance(skill, Answering) else skill.reply
    summary = skill.summary if name == skill.name else f"Another name for {skill.name}."
    return _operation(route, name, summary, _json(schema_of(reply)), skill.arguments) | {
        "tags": [skill.effect]
    }


def _route_operation(route: Route) -> Schema:
    name = "_".join([route.method.lower(), *re.findall(r"[A-Za-z0-9]+", route.path)])
    content = _json(schema_of(route.reply)) if route.reply else {"*/*": {}}
    operation = _operation(route, name, route.summary, content, route.body)
    operation["parameters"] = [
        {"name": parameter, "in": "path", "required": True, "schema": {"type": "string"}}
        for parameter in re.findall(r"{(\w+)}", route.path)
    ]
    count = {"type": "integer", "minimum": 0, "maximum": 999_999_999}
    operation["parameters"] += [{"name": name, "in": "query", "schema": count} for name in route.counts]
    if route.streams == "mjpeg":
        operation["responses"]["200"] = {
            "description": "JPEGs.",
            "content": {"multipart/x-mixed-replace": {}},
        }
        operation["responses"]["503"] = {"$ref": "#/components/responses/Problem"}
    if route.streams == "websocket":
        operation["responses"]["101"] = {"description": "JSON text frames."}
        del operation["responses"]["200"]
    return operation


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
