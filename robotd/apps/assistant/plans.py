"""What making, running and checking a plan hand to one another."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from robotd.client.results import Json

Place = tuple[float, float, float]  # x, y, heading
Author = Literal["rules", "model"]
Verdict = Literal["done", "retry", "blocked", "planned"]

MAX_GOAL_CHARS = 1000
_YES = re.compile(r"\W*(y|yes|yeah|yep|ok|okay|sure|go ahead)(\W+please)?\W*", re.IGNORECASE)


class Step(Struct, frozen=True, omit_defaults=True):
    """`needs` numbers the earlier steps that must have worked, from 1.

    A step of a search has `until_seen`: it is left out once that thing is found, and it may fail.
    """

    skill: str
    arguments: Json
    needs: tuple[int, ...] = ()
    until_seen: str | None = None

    def __str__(self) -> str:
        given = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.arguments.items())
        return " ".join([self.skill, *given])


class Plan(Struct, frozen=True):
    by: Author
    steps: list[Step]


class Subgoal(Struct, frozen=True, omit_defaults=True):
    """One part of a goal. `where` is a place, a surface or a direction, and `source` a surface."""

    kind: Literal["look", "find", "go", "hold", "put", "free", "say", "call"]
    thing: str | None = None
    where: str | None = None
    source: str | None = None
    pose: Place | None = None
    text: str = ""
    call: Step | None = None

    def __str__(self) -> str:
        thing = f"the {self.thing}" if self.thing else "what it holds"
        return {
            "look": "the robot has said what it sees",
            "find": f"{thing} has been seen",
            "go": f"the robot stands at {self.where}",
            "hold": f"a gripper holds {thing}",
            "put": f"{thing} stands on the {self.where}",
            "free": "the grippers hold nothing",
            "say": f'the robot has said "{self.text}"',
            "call": f"{self.call} has worked",
        }[self.kind]


class Finding(Struct, frozen=True):
    """A subgoal is not `lasting` if a later one undoes it."""

    subgoal: Subgoal
    met: bool
    evidence: str
    lasting: bool


class Setback(Struct, frozen=True):
    """A step that was refused or failed. `allowed` says what the grant would take.

    `inside` is where a recipe failed, as robotd gives it.
    """

    step: Step
    code: str
    detail: str
    allowed: Sequence[str] = ()
    inside: Json | None = None

    def __str__(self) -> str:
        return f"{self.step.skill} did not work ({self.code}): {self.detail}"


class Review(Struct, frozen=True):
    verdict: Verdict
    reason: str
    findings: Sequence[Finding] = ()
    setbacks: Sequence[Setback] = ()
    missing: Sequence[str] = ()


class Blocked(Exception):
    """The run cannot go on. `missing` names the skills that it would take."""

    def __init__(self, reason: str, missing: Sequence[str] = (), setbacks: Sequence[Setback] = ()) -> None:
        super().__init__(reason)
        self.review = Review("blocked", reason, setbacks=setbacks, missing=missing)


@dataclass
class Person:
    """Whoever gave one goal. `answer` gives None if there is nobody to ask.

    Any thread may set `interrupted` to why the run must take no further step.
    """

    tell: Callable[[str], None]
    answer: Callable[[str], str | None] = lambda _: None
    interrupted: str | None = None

    def ask(self, question: str) -> str:
        """Raises Blocked if no answer comes, or it calls the run off. No model has a say in that."""
        answer = (self.answer(question) or "").strip()[:MAX_GOAL_CHARS]
        self.require_wanted()
        if not answer:
            raise Blocked(f"Nobody answered this: {question}")
        if is_stop(answer) or words(answer) == ["cancel"]:
            raise Blocked("It was called off, as you said.")
        return answer

    def agrees(self, question: str) -> bool:
        return bool(_YES.fullmatch(self.ask(f"{question} (yes or no)")))

    def require_wanted(self) -> None:
        if self.interrupted:
            raise Blocked(self.interrupted)


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def is_a(name: object, thing: str | None) -> bool:
    """A "red cup" is a "cup", and anything is a None."""
    return thing is None or set(words(thing)) <= set(words(str(name)))


def is_stop(text: str) -> bool:
    """No model, file or grammar stands between this word and the stop."""
    return bool(re.match(r"(?i)\W*((please|robot|emergency)\W+)*(e-?)?(stop|halt|freeze)\b", text[:200]))
