"""The recipe file format (version 1): an owner's skill, made of other skills and a check of success.

It knows nothing of the daemon, so a client can read and write recipes too.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, TypeVar

import msgspec
from msgspec import Meta, Struct

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import Mismatch, child, conform, printable, suggest

# These sizes are choices. They bound what one call can cost the gateway, and what a person must read.
MAX_BYTES = 16 << 10
MAX_STEPS = 64
MAX_CHECKS = 8
MAX_PARAMETERS = 16
MAX_RECIPES = 128
MAX_NESTING = 4
MAX_CALLS = 256  # in one run, with every nested recipe written out

NAME = r"[a-z][a-z0-9_]{0,39}"
_RESERVED = ("wait", "dry_run")
_PATH = r"\w{1,48}(\.\w{1,48}){0,7}"
TYPES = {"number": float, "integer": int, "string": str, "boolean": bool}

Scalar = bool | int | float | str
Amount = int | float | str  # text is a reference


class Named(Protocol):
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=Named)


class _Part(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Parameter(_Part, frozen=True, kw_only=True):
    """It is required unless it has a `default` or is `optional`."""

    type: Literal["number", "integer", "string", "boolean"]
    description: Annotated[str, Meta(max_length=200)] = ""
    default: Scalar | None = None
    optional: bool = False
    min: int | float | None = None
    max: int | float | None = None
    choices: Annotated[tuple[str, ...], Meta(max_length=64)] = ()

    def shape(self) -> Any:
        """The type that a caller's value must fit."""
        kind: Any = Literal.__getitem__(self.choices) if self.choices else TYPES[self.type]
        return Annotated[kind, Meta(ge=self.min, le=self.max, description=self.description or None)]


class Expectation(_Part, frozen=True, kw_only=True):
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


class Step(_Part, frozen=True, kw_only=True):
    """One call. Later ones can refer to its reply by its `id`."""

    skill: Annotated[str, Meta(pattern=r"^\w{1,64}$(?!\n)")]
    id: str | None = None
    args: dict[str, Any] = {}
    expect: Annotated[tuple[Expectation, ...], Meta(max_length=16)] = ()


class Recipe(_Part, frozen=True, kw_only=True):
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


class Unresolved(Exception):
    """A reference to something that is not known, or not yet."""


def parse(text: str, label: str = "recipe") -> Recipe:
    """Raises SetupError. Whether its skills exist, and take these arguments, is for the daemon to say."""
    data = text.encode(errors="replace")
    if len(data) > MAX_BYTES:
        raise SetupError(f"{label} is larger than {MAX_BYTES >> 10} KiB. Split it into several recipes.")
    recipe = files.parse(data, "toml", Recipe, label)
    try:
        _check(recipe)
    except Mismatch as error:
        raise SetupError(f"{label}: {error}") from None
    return recipe


def read(path: Path) -> str:
    """A file's text. Raises SetupError."""
    return files.read_text(path, "recipe")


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


def digest(text: str) -> str:
    """Names one edition of a recipe, in replies and in the trail."""
    plain = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    return hashlib.sha256(plain.encode(errors="replace")).hexdigest()[:32]


def read_folder(
    folder: Path, kind: str, parse: Callable[[str, str], N], taken: Callable[[str], bool]
) -> tuple[dict[str, tuple[N, str]], list[str]]:
    """Each good file of this `kind` with its text, by name, and a sentence for each that is left out."""
    found: dict[str, tuple[N, str]] = {}
    try:
        paths = sorted(it for it in folder.iterdir() if it.suffix.lower() == ".toml" and it.name[0] != ".")
    except FileNotFoundError:
        return {}, []
    except OSError as error:
        if not os.path.exists(folder):  # noqa: PTH110 - it is inside a state folder that is closed to us
            return {}, []
        return {}, [
            f"{files.describe(f'`{kind}s`', folder)} cannot be read: {error.strerror}. Name a folder."
        ]
    problems = [f"only the first {MAX_RECIPES} {kind}s are read. Remove some."] * (len(paths) > MAX_RECIPES)
    for path in paths[:MAX_RECIPES]:
        label = files.describe(kind, path)
        try:
            text = files.read_text(path, kind)
            item = parse(text, label)
        except SetupError as error:
            problems.append(str(error))
            continue
        if path.name != f"{item.name}.toml":
            problems.append(f"{label} is named `{item.name}` inside. Call the file {item.name}.toml.")
        elif taken(item.name):
            problems.append(f"{kind} {item.name} has the name of another skill. Rename it.")
        else:
            found[item.name] = item, text
    return found, problems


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
        return value[1:] if value.startswith("$$") else lookup(known, value[1:])
    return value


def lookup(within: Any, path: str) -> Any:
    """The item at a path such as `grasps.0.pitch`. Raises Unresolved."""
    for part in path.split("."):
        if isinstance(within, Mapping) and part in within:
            within = within[part]
        elif isinstance(within, list | tuple) and part.isdecimal() and int(part) < len(within):
            within = within[int(part)]
        else:
            raise Unresolved(f"there is no `{printable(path)}`")
    return within


def unmet(expectation: Expectation, reply: Mapping[str, Any], known: Mapping[str, Any]) -> str | None:
    """Why it does not hold of `reply`, or None if it does. What cannot be compared does not hold."""
    try:
        got = lookup(reply, expectation.field)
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


def check_heading(name: str, summary: str, parameters: Mapping[str, Parameter]) -> None:
    """What every skill that comes from a file begins with. Raises Mismatch."""
    _check_name(name, "name")
    # Joiners and the non-breaking space are ordinary in emoji, Persian and French.
    if not re.sub("[\xa0\u200c\u200d]", " ", summary).isprintable():
        raise Mismatch("`summary` has a line break or a control character. Write it as one line.")
    for key, parameter in parameters.items():
        _check_name(key, child("parameters", key))
        _check_parameter(parameter, child("parameters", key))


def _check(recipe: Recipe) -> None:
    check_heading(recipe.name, recipe.summary, recipe.parameters)
    known = list(recipe.parameters)
    for key, step in recipe.calls():
        if key.startswith("checks") and not step.expect:
            raise Mismatch(f"`{key}.expect` is missing, so this check could not fail. Add it.")
        for name in step.args.keys() & _RESERVED:
            raise Mismatch(f"`{key}.args.{name}` is robotd's to set. Remove it.")
        for index, expectation in enumerate(step.expect):
            _check_expectation(expectation, child(f"{key}.expect", index))
        for reference in references([step.args, *(it.tests() for it in step.expect)]):
            first = reference.partition(".")[0]
            if first not in known or not re.fullmatch(_PATH, reference):
                raise Mismatch(
                    f"`{key}` refers to `${printable(reference)}`, which is no parameter or earlier `id`. "
                    f"{suggest(first, known)} Write `$$` for text that begins with a dollar sign."
                )
        if step.id is not None:
            _check_name(step.id, f"{key}.id")
            if step.id in known:
                raise Mismatch(f"`{key}.id` is `{step.id}`, which is taken. Choose another.")
            known.append(step.id)


def _check_name(name: str, key: str) -> None:
    if not re.fullmatch(NAME, name) or name in _RESERVED:
        raise Mismatch(
            f'`{key}` names "{printable(name)}". Use up to 40 lower-case letters, digits and underscores, '
            "beginning with a letter, and neither `wait` nor `dry_run`."
        )


def _check_parameter(it: Parameter, key: str) -> None:
    bounds = [bound for bound in (it.min, it.max) if bound is not None]
    if (bounds and it.type not in ("number", "integer")) or (it.choices and it.type != "string"):
        raise Mismatch(f"`{key}`: `min` and `max` are for numbers, and `choices` for a string. Remove it.")
    if bounds != sorted(bounds) or (it.type == "integer" and any(type(b) is not int for b in bounds)):
        raise Mismatch(f"`{key}`: give `min` no higher than `max`, and whole numbers for an integer.")
    if it.default is not None:
        conform(it.default, it.shape(), f"{key}.default")


def _check_expectation(it: Expectation, key: str) -> None:
    tests = it.tests()
    if not tests or ("near" in tests) != ("within" in tests):
        raise Mismatch(f"`{key}` needs `equals`, `contains`, `min`, `max`, or `near` with `within`.")
    for name in tests.keys() - {"equals", "contains"}:
        if isinstance(tests[name], str) and not any(references(tests[name])):
            raise Mismatch(f"`{key}.{name}` is text. Give a number, or a reference such as `$x`.")
