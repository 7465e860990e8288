"""Who says whether a policy has succeeded: the robot's readings, a recipe's checks, or a person."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from robotd import recipes
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.common.skill_files import Unresolved
from robotd.features.learning.policies.evidence import Evidence
from robotd.features.learning.policies.manifest import Success

# Takes a reading as the caller would, and gives its reply. Raises Refusal for a skill that is not a reading.
Read = Callable[[str, dict[str, Any]], Awaitable[Mapping[str, Any]]]
# Puts a question to a person. None if nobody answers.
Ask = Callable[[str], Awaitable[bool | None]]


class Judge:
    """This one is never convinced. `finding` says what a judge last found."""

    finding = "Its manifest names no evidence of success."

    async def prepare(self) -> None:
        """Before anything moves. Raises Refusal if the run could not be judged."""

    def shown(self, now: Mapping[str, float], time_s: float) -> bool:
        """Given each of the robot's readings while the policy runs. It never waits."""
        return False

    async def last_word(self) -> bool | None:
        """Once the time is over and the policy has ended. None if there is still no telling."""
        return None

    def close(self) -> None:
        """Give up whatever `shown` has begun."""


def judge_for(success: Success | None, given: Mapping[str, float], task: str, read: Read, ask: Ask) -> Judge:
    """`given` holds the goal and the located object, by key."""
    if success is None:
        return Judge()
    if success.measured:
        return _Readings(Evidence(success, given))
    question = success.question or f"Has the robot done this? {task}"
    if success.evidence == "person":
        return _Person(question, ask)
    known: dict[str, Any] = {"task": task}
    for key, value in given.items():
        source, _, name = key.partition(".")
        known.setdefault(source, {})[name] = value
    return _Checks(success.checks or (_by_sight(success, question),), known, success, read)


def _by_sight(success: Success, question: str) -> recipes.Step:
    yes = recipes.Expectation(field="success", equals=True)
    sure = recipes.Expectation(field="confidence", min=success.min_confidence)
    args = {"question": recipes.literal(question), "camera": success.camera}
    return recipes.Step(skill="judge_image", args=args, expect=(yes, sure))


class _Readings(Judge):
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self.finding = evidence, evidence.finding

    def shown(self, now: Mapping[str, float], time_s: float) -> bool:
        shown, self.finding = self._evidence.shown(now, time_s), self._evidence.finding
        return shown


class _Person(Judge):
    finding = "Nobody said whether it succeeded."

    def __init__(self, question: str, ask: Ask) -> None:
        self._question, self._ask = question, ask

    async def last_word(self) -> bool | None:
        answer = await self._ask(self._question)
        if answer is not None:
            self.finding = f"A person answered {'yes' if answer else 'no'}: {printable(self._question, 600)}"
        return answer


class _Checks(Judge):
    """They must hold twice in a row, at least `hold_s` apart, so one lucky picture proves nothing."""

    finding = "Its checks have not been made."

    def __init__(
        self, checks: tuple[recipes.Step, ...], known: Mapping[str, Any], success: Success, read: Read
    ) -> None:
        self._checks, self._known, self._success, self._read = checks, known, success, read
        self._watching: asyncio.Task[None] | None = None

    async def prepare(self) -> None:
        known = dict(self._known)
        for check in self._checks:
            with suppress(Unresolved):  # it needs a part of a reply that only success will bring
                await self._take(check, known)

    def shown(self, now: Mapping[str, float], time_s: float) -> bool:
        self._watching = self._watching or asyncio.create_task(self._watch())
        if done := self._watching.done():
            self._watching.result()
        return done

    async def last_word(self) -> bool | None:
        return await self._lasts() or None

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _watch(self) -> None:
        while not await self._lasts():
            await asyncio.sleep(self._success.every_s)

    async def _lasts(self) -> bool:
        """A reading that fails shows nothing, and may work the next time."""
        try:
            if not await self._hold():
                return False
            end_s = time.monotonic() + self._success.hold_s
            while True:
                left_s = end_s - time.monotonic()
                await asyncio.sleep(min(left_s, self._success.every_s))
                if not (holds := await self._hold()) or left_s <= self._success.every_s:
                    return holds
        except Refusal as refusal:
            self.finding = refusal.detail
        except Unresolved as error:
            self.finding = f"In its checks, {error}."
        return False

    async def _hold(self) -> bool:
        known = dict(self._known)
        for check in self._checks:
            reply = await self._take(check, known)
            said = printable(str(reply.get("reason") or reply.get("detail") or ""), 400)
            if why := next(filter(None, (recipes.unmet(it, reply, known) for it in check.expect)), None):
                self.finding = f"In its check by {check.skill}, {why}. {said}".strip()
                return False
        self.finding = f"Its checks hold. {said}".strip()
        return True

    async def _take(self, check: recipes.Step, known: dict[str, Any]) -> Mapping[str, Any]:
        """Raises Refusal if the reading cannot be taken."""
        reply = await self._read(check.skill, recipes.resolve(check.args, known))
        if "error" in reply:
            raise Refusal(reply["code"], f"Its check by {check.skill} cannot be made. {reply['error']}")
        if check.id:
            known[check.id] = reply
        return reply
