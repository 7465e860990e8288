"""What skills answer, and how an answer becomes bytes."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from robotd.envelope.messages import Grip, Outcome

Reply = dict[str, Any]
SPREAD = "+"  # a field of this name stands for the keys that it holds


class Clamped(Struct, frozen=True):
    """An amount that was reduced, and the limit that reduced it."""

    requested: float
    applied: float
    limit: str


class Point(Struct, frozen=True):
    x: float
    y: float
    z: float


def point(at: Iterable[float]) -> Point:
    """To a tenth of a millimetre, and never -0.0."""
    return Point(*(round(axis, 4) + 0.0 for axis in at))


class FailedStep(Struct, frozen=True, omit_defaults=True):
    """Where a recipe failed. `at` is the place in its file, such as `steps[0]`."""

    recipe: str
    at: str
    skill: str
    argument: str | None = None


class Report(Struct, frozen=True, omit_defaults=True):
    """How an action ended, or that it has begun. `arm` and `world` are a task's, the last 3 a dry run's."""

    outcome: Outcome
    detail: str
    code: str | None = None
    clamped: dict[str, Clamped] | None = None
    grip: Grip | None = None
    job: str | None = None
    arm: str | None = None
    world: Point | None = None
    step: FailedStep | None = None
    applied: dict[str, float] | None = None  # a streamed action as it was bounded
    limits: dict[str, str] | None = None  # by limb, the code of what bounded it
    doubt_mm: int | None = None  # how much further off an arm that has reached may be, by its calibration
    dry_run: bool = False
    expected_s: float | None = None
    needs_approval: bool = False


class FullReport(Report, frozen=True):
    """With fields that only the skill knows."""

    extra: Reply = msgspec.field(default_factory=dict, name=SPREAD)


class Reading(Struct, frozen=True):
    """A reading whose fields only the skill knows."""

    extra: Reply = msgspec.field(name=SPREAD)


class NoReading(Struct, frozen=True, omit_defaults=True):
    """Why there is no reading. Lex clients look for `error` or for `ok`, depending on the skill."""

    ok: bool
    error: str
    code: str
    detail: str
    outcome: Outcome | None = None


class Problem(Struct, frozen=True):
    """A request that was turned away. `error` and `detail` hold the same sentence."""

    error: str
    code: str
    detail: str


def no_reading(code: str, detail: str, outcome: Outcome | None = None) -> NoReading:
    return NoReading(False, detail, code, detail, outcome)


def as_reply(answer: Struct) -> Reply:
    reply: Reply = msgspec.to_builtins(answer)
    for key, value in reply.pop(SPREAD, {}).items():
        reply.setdefault(key, value)
    return reply


def encode(reply: Reply) -> bytes:
    """Compact JSON in which `"reached"`, `"found"` and `"error"` occur only where they are meant.

    Lex clients search a reply for those substrings. Elsewhere, as in a keep-out's name or an echoed
    argument, the first letter is written as an escape: the same JSON to a parser, no match to a search.
    """
    body = msgspec.json.encode(reply)
    outcome = reply.get("outcome")
    if outcome != "reached":
        body = body.replace(b'"reached"', rb'"\u0072eached"')
    if outcome != "found" and reply.get("found") is not True:
        body = body.replace(b'"found"', rb'"\u0066ound"')
    if "error" not in reply:
        body = body.replace(b'"error"', rb'"\u0065rror"')
    return body
