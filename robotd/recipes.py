"""The recipe file format (version 1): an owner's skill, made of other skills and a check of success.

It knows nothing of the daemon, so a client can read and write recipes too.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from robotd.common import skill_files
from robotd.common.arguments import Parameter, Scalar
from robotd.common.schema import Mismatch, child, printable, suggest
from robotd.common.skill_files import MAX_PARAMETERS, RESERVED, Unresolved, check_heading, check_name, item_at

# These sizes are choices. They bound what one call can cost the gateway, and what a person must read.
MAX_BYTES = 16 << 10
MAX_STEPS = 64
MAX_CHECKS = 8
MAX_NESTING = 4
MAX_CALLS = 256  # in one run, with every nested recipe written out

_PATH = r"\w{1,48}(\.\w{1,48}){0,7}"

Amount = int | float | str  # text is a reference


class Expectation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What must hold of one `field` of a reply, such as `world.z`."""

    field: Annotated[str, Meta(pattern=rf"^{_PATH}$(?!\n)")]
    equals: Scalar | None = None
    contains: Scalar | None = None
    min: Amount | None = None
    max: Amount | None = None
    near: Amount | None = None
    within: Amount | None = None

    def tests(self) -> dict[str, Any]:
        given = msgspec.structs.asdict(self)
        return {key: value for key, value in given.items() if key != "field" and value is not None}


class Step(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call. Later ones can refer to its reply by its `id`."""

    skill: Annotated[str, Meta(pattern=r"^\w{1,64}$(?!\n)")]
    id: str | None = None
    args: dict[str, Any] = {}
    expect: Annotated[tuple[Expectation, ...], Meta(max_length=16)] = ()

    def references(self) -> Iterator[str]:
        return references([self.args, *(it.tests() for it in self.expect)])


class Recipe(Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: Literal[1]
    name: str
    summary: Annotated[str, Meta(min_length=1, max_length=300)]
    parameters: Annotated[dict[str, Parameter], Meta(max_length=MAX_PARAMETERS)] = {}
    steps: Annotated[tuple[Step, ...], Meta(min_length=1, max_length=MAX_STEPS)]
    checks: Annotated[tuple[Step, ...], Meta(min_length=1, max_length=MAX_CHECKS)]

    def calls(self) -> Iterator[tuple[str, Step]]:
        """Each step and then each check, with its place in the file, as `steps[0]`."""
        for key, steps in (("steps", self.steps), ("checks", self.checks)):
            yield from ((child(key, index), step) for index, step in enumerate(steps))


def parse(text: str, label: str = "recipe") -> Recipe:
    """Raises SetupError. Whether its skills exist, and take these arguments, is for the daemon to say."""
    advice = "Split it into several recipes."
    return skill_files.parse(text, label, Recipe, _check, MAX_BYTES, advice)


def dumps(recipe: Recipe) -> str:
    """The text of its file. An argument that is None is left out."""
    import tomlkit

    def inline(value: Any) -> Any:
        if isinstance(value, dict):
            table = tomlkit.inline_table()
            table.update({key: inline(item) for key, item in value.items() if item is not None})
            return table
        if isinstance(value, list | tuple):
            array = tomlkit.array()
            array.extend(map(inline, value))
            return array
        return value

    document = msgspec.to_builtins(recipe)
    for key in ("steps", "checks"):
        document[key] = [{name: inline(item) for name, item in step.items()} for step in document[key]]
    return tomlkit.dumps(document)


def literal(value: Any) -> Any:
    """`value` as a recipe must write it, so that no text in it is taken for a reference."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    return f"${value}" if isinstance(value, str) and value.startswith("$") else value


def references(value: object) -> Iterator[str]:
    """Those in `value`, without their `$`."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)
    elif isinstance(value, str) and value.startswith("$") and not value.startswith("$$"):
        yield value[1:]


def resolve(value: Any, known: Mapping[str, Any]) -> Any:
    """`value` with each reference replaced. What replaces one is data, and is not looked into again."""
    if isinstance(value, dict):
        resolved = {key: resolve(item, known) for key, item in value.items()}
        return {key: item for key, item in resolved.items() if item is not None}
    if isinstance(value, list):
        return [resolve(item, known) for item in value]
    if isinstance(value, str) and value.startswith("$"):
        return value[1:] if value.startswith("$$") else item_at(known, value[1:])
    return value


def unmet(expectation: Expectation, reply: Mapping[str, Any], known: Mapping[str, Any]) -> str | None:
    """Why it does not hold of `reply`, or None if it does. What cannot be compared does not hold."""
    try:
        got = item_at(reply, expectation.field)
        tests = {key: resolve(value, known) for key, value in expectation.tests().items()}
    except Unresolved as error:
        return str(error)
    for key, wanted in tests.items():
        if key != "within" and not _holds(key, got, wanted, tests.get("within")):
            said = ", ".join(f"{name} {_shown(value)}" for name, value in tests.items())
            return f"`{expectation.field}` is {_shown(got)}; expected: {said}"
    return None


def _holds(test: str, got: Any, wanted: Any, within: Any) -> bool:
    if test == "equals":
        return wanted is not None and got == wanted and isinstance(got, bool) == isinstance(wanted, bool)
    if test == "contains":
        both_text = isinstance(got, str) and isinstance(wanted, str)
        return (both_text or isinstance(got, list | tuple)) and wanted in got
    if not all(type(it) in (int, float) for it in (got, wanted, within if test == "near" else 0)):
        return False
    return bool(
        abs(got - wanted) <= within if test == "near" else got >= wanted if test == "min" else got <= wanted
    )


def _shown(value: object) -> str:
    return printable(msgspec.json.encode(value).decode())


def _check(recipe: Recipe) -> None:
    check_heading(recipe.name, recipe.summary, recipe.parameters)
    check_calls(recipe.calls(), recipe.parameters)


def check_calls(calls: Iterable[tuple[str, Step]], parameters: Iterable[str]) -> None:
    """Each comes with its place in the file, as from `Recipe.calls`. Raises Mismatch."""
    known = list(parameters)
    for key, step in calls:
        if key.startswith("checks") and not step.expect:
            raise Mismatch(f"`{key}.expect` is missing, so this check could not fail. Add it.")
        for name in step.args.keys() & RESERVED:
            raise Mismatch(f"`{key}.args.{name}` is robotd's to set. Remove it.")
        for index, expectation in enumerate(step.expect):
            _check_expectation(expectation, child(f"{key}.expect", index))
        for reference in step.references():
            first = reference.partition(".")[0]
            if first not in known or not re.fullmatch(_PATH, reference):
                raise Mismatch(
                    f"`{key}` refers to `${printable(reference)}`, which is no parameter or earlier `id`. "
                    f"{suggest(first, known)} Write `$$` for text that begins with a dollar sign."
                )
        if step.id is not None:
            check_name(step.id, f"{key}.id")
            if step.id in known:
                raise Mismatch(f"`{key}.id` is `{step.id}`, which is taken. Choose another.")
            known.append(step.id)


def _check_expectation(it: Expectation, key: str) -> None:
    tests = it.tests()
    if not tests or ("near" in tests) != ("within" in tests):
        raise Mismatch(f"`{key}` needs `equals`, `contains`, `min`, `max`, or `near` with `within`.")
    for name in tests.keys() - {"equals", "contains"}:
        if isinstance(tests[name], str) and not any(references(tests[name])):
            raise Mismatch(f"`{key}.{name}` is text. Give a number, or a reference such as `$x`.")
