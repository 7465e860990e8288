"""The pages of skills and routes, from the registry and the route table."""

from collections.abc import Iterator

from docs.generate import parts
from docs.generate.markdown import default, description, fields, kind, names, table
from robotd.dispatch.registry import Skill
from robotd.dispatch.replies import Report
from robotd.gateway.http.exchange import Route
from robotd.gateway.http.openapi import schema_of

_COMMON = ("dry_run", "wait")
_WHO = {
    "anyone": "anyone",
    "caller": "any caller",
    "holder": "the operator, or a token's holder",
    "operator": "the operator",
    "screen": "the robot's screen",
}


def skills() -> Iterator[str]:
    yield "# Skills"
    yield (
        "Call a skill with `POST /skill/NAME` or `robotd call NAME`. `robotd skills` lists those that you "
        "may call, which include the robot's own drivers, recipes and lookups. An unknown argument is an "
        "error. A grant that names a skill allows its other names too."
    )
    yield (
        "A skill's effect is `sense` if it only reads, `actuate` if it can move something, and `inform` if "
        "it only shows or says something. Lengths are metres, speeds are metres a second and forces are "
        "newtons. Joint and head angles are degrees, and the base's heading is radians."
    )
    yield (
        f"An *outcome* is {fields(schema_of(Report))}, where `?` marks a field that may be absent. Many "
        "actions also take `dry_run=true`, which only says what would happen, and `wait=false`, which "
        "answers at once with a job. [HTTP](http.md) explains both."
    )
    for part, found in parts.skills().items():
        yield f"## {part}"
        for skill in found:
            yield from _skill(skill)


def routes() -> Iterator[str]:
    yield "# Routes"
    yield (
        "[HTTP](http.md) says who the callers are, and describes the sockets. `GET /openapi.json` has the "
        "full schema of each route that you may use. `?` marks a field that may be absent."
    )
    for part, found in parts.routes().items():
        yield f"## {part}"
        yield table(("Route", "Who", "Does", "Body", "Reply"), map(_route, found))


def _skill(skill: Skill) -> Iterator[str]:
    schema = schema_of(skill.arguments)
    arguments = schema.get("properties", {})
    facts = [skill.summary, f"Its effect is `{skill.effect}`."]
    if skill.aliases:
        facts.append(f"It is also called {names(skill.aliases)}.")
    if common := [name for name in _COMMON if name in arguments]:
        facts.append(f"It takes {' and '.join(f'`{name}`' for name in common)}.")
    yield f"### {skill.name}"
    yield " ".join([*facts, f"It gives {_reply(skill)}."])
    rows = [
        (f"`{name}`", kind(shape), default(schema, name), description(shape))
        for name, shape in arguments.items()
        if name not in common
    ]
    if rows:
        yield table(("Argument", "Type", "Default", "Meaning"), rows)


def _reply(skill: Skill) -> str:
    schema = schema_of(skill.reply)
    if not (isinstance(skill.reply, type) and issubclass(skill.reply, Report)):
        return fields(schema)
    more = [name for name in schema["properties"] if name not in schema_of(Report)["properties"]]
    return f"an outcome, with {names(more)}" if more else "an outcome"


def _route(route: Route) -> tuple[str, ...]:
    who = (
        f"a caller with {'one of ' * (len(route.needs) > 1)}{names(route.needs)}"
        if route.needs
        else _WHO[route.who]
    )
    body, reply = (fields(schema_of(shape)) if shape else "" for shape in (route.body, route.reply))
    return f"`{route.method} {route.path}`", who, route.summary, body, reply
