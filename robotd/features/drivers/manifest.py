"""driver.toml (contract 1): what a driver is, what it can do, and within which limits."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from robotd.common import files
from robotd.common.arguments import MAX_FIELDS, Field, Number, Text, check_fields, walk
from robotd.common.errors import SetupError
from robotd.common.schema import Mismatch, child, printable, suggest
from robotd.driver import Driver

MANIFEST, CODE = "driver.toml", "driver.py"
NAME = r"[a-z][a-z0-9_]{0,39}"
_ROBOTDS_ARGUMENTS = ("dry_run", "wait")
_DRIVERS_OWN = {*vars(Driver), *Driver.__annotations__}


class Limit(Struct, frozen=True, omit_defaults=True):
    """A `range` is a place, and refuses. A `max` is an amount, and clamps. A grant gives the `names`."""

    kind: Literal["range", "max", "names"]
    description: Text = ""
    min: Number | None = None
    max: Number | None = None


class Skill(Struct, frozen=True):
    effect: Literal["sense", "actuate", "shutoff"]
    summary: Annotated[str, Meta(min_length=1, max_length=1000)]
    deadline_s: Annotated[float, Meta(gt=0, le=600)] = 8.0  # a Lex client gives up after about 10
    args: dict[str, Field] = {}
    uses: Annotated[tuple[str, ...], Meta(max_length=32)] = ()
    options: dict[str, Any] = {}


class Manifest(Struct, frozen=True):
    """`open_s` and `stop_s` are how long `open` and `stop` may take. Without `network`, TCP is closed.

    `holds` are the limbs that `holding` may name. All of them are held while the driver is down.
    """

    name: str
    version: Annotated[str, Meta(pattern=r"^[!-~]{1,32}$(?!\n)")]
    contract: Literal[1] = 1
    summary: Text = ""
    network: bool = False
    open_s: Annotated[float, Meta(ge=1, le=300)] = 20.0
    stop_s: Annotated[float, Meta(ge=0.05, le=10)] = 1.0
    memory_mib: Annotated[int, Meta(ge=32, le=1 << 16)] = 256
    holds: tuple[Literal["left_arm", "right_arm", "left_gripper", "right_gripper", "head", "base"], ...] = ()
    config: dict[str, Field] = {}
    limits: Annotated[dict[str, Limit], Meta(max_length=MAX_FIELDS)] = {}
    skills: Annotated[dict[str, Skill], Meta(max_length=MAX_FIELDS)] = {}

    def bound(self, skill: str | None = None) -> set[str]:
        """The limits to which an argument is bound, of this skill or of any."""
        skills = [self.skills[skill]] if skill else self.skills.values()
        return {field.limit for it in skills for _, field, _ in walk(it.args, "") if field.limit}


def load_manifest(path: Path) -> Manifest:
    """Raises SetupError. No code is run."""
    manifest = files.load(path, Manifest, "manifest")
    try:
        check_name(manifest.name, "`name`")
        check_fields(manifest.config, "config", config=True)
        for name, limit in manifest.limits.items():
            _check_limit(name, limit)
        for name, skill in manifest.skills.items():
            _check_skill(name, skill, manifest.limits)
    except (Mismatch, SetupError) as error:
        raise SetupError(f"{files.describe('manifest', path)}: {error}") from None
    return manifest


def check_name(name: str, what: str) -> None:
    if not re.fullmatch(NAME, name):
        raise SetupError(
            f'{what} is "{printable(name)}". Use up to 40 lower-case letters, digits and underscores, '
            "starting with a letter."
        )


def _check_limit(name: str, limit: Limit) -> None:
    check_name(name, "a limit's name")
    if limit.kind == "range":
        if limit.min is None or limit.max is None or limit.min > limit.max:
            raise Mismatch(f"`limits.{name}` is a range. Give it a `min`, and a `max` that is no lower.")
    elif limit.min is not None or (limit.kind == "names" and limit.max is not None):
        key = "max" if limit.min is None else "min"
        raise Mismatch(f'`limits.{name}.{key}` is not for kind "{limit.kind}". Remove it.')


def _check_skill(name: str, skill: Skill, limits: dict[str, Limit]) -> None:
    check_name(name, "a skill's name")
    if name in _DRIVERS_OWN or name.startswith("check_"):
        raise Mismatch(f"`skills.{name}` has a name that `Driver` uses itself. Rename it.")
    check_fields(skill.args, key := f"skills.{name}.args", config=False)
    for argument in skill.args.keys() & _ROBOTDS_ARGUMENTS:
        raise Mismatch(f"`{child(key, argument)}` is an argument that robotd adds itself. Rename it.")
    for at, field, _ in walk(skill.args, key):
        if field.limit is None:
            continue
        if (limit := limits.get(field.limit)) is None:
            raise Mismatch(f"`{at}.limit` is not under [limits]. {suggest(field.limit, limits)}")
        if (limit.kind == "names") != (field.type == "string"):
            raise Mismatch(f'`{at}` is a {field.type}, which a limit of kind "{limit.kind}" cannot bound.')
        if limit.kind == "max" and (limit.max is None or limit.max < 0):
            raise Mismatch(f"`limits.{field.limit}` bounds an argument. Give it a `max` of 0 or more.")
