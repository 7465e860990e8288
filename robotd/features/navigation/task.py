"""A skill made of other skills, which may drive. Each step is a call of the caller's own."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from robotd.common.errors import Refusal
from robotd.dispatch.handles import Hands
from robotd.dispatch.ports import KILLING, Ended
from robotd.dispatch.replies import Clamped, Report
from robotd.envelope.messages import Outcome
from robotd.envelope.route import Place
from robotd.features.navigation.floor import Floor
from robotd.features.navigation.room import Room

ATTEMPTS = 3
# Margins grow on the way, so a route that was clear may need planning again.
_REROUTING = ("grant.keep_out", "grant.floor_area", "base.missed")


class StepFailed(Refusal):
    def __init__(self, skill: str, report: Report) -> None:
        super().__init__(
            report.code or "task.failed", f"Its step {skill} ended {report.outcome}: {report.detail}"
        )
        self.outcome = report.outcome


class Task:
    def __init__(self, hands: Hands, room: Room, speed: float | None) -> None:
        self.hands, self.room, self.grant = hands, room, hands.caller.grant
        self.drives = bool(self.grant.base and self.room.robot.body.base and self.grant.allows("move_base"))
        self.arm: str | None = None
        self._speed = speed
        self._clamped: dict[str, Clamped] = {}

    def require(self, *skills: str) -> None:
        """Raises Refusal now, and not halfway, for a step that the grant would refuse."""
        if missing := [skill for skill in skills if not self.grant.allows(skill)]:
            raise Refusal(
                "grant.skill",
                f'This takes steps that grant "{self.grant.name}" does not allow: {", ".join(missing)}. '
                "Nothing was done. Ask the operator for a grant that names them.",
            )

    async def run(self, limbs: Iterable[str], work: Callable[[], Awaitable[Report]]) -> Report:
        """Keeps `limbs`, and the base if it may drive, from others until the task ends."""
        if self.hands.begin([*limbs, *["base"] * self.drives]):
            return Report(
                "accepted", "A dry run: it may begin. Each step is checked as it comes. Nothing moved."
            )
        try:
            report = await work()
        except Refusal as refusal:
            report = Report(_outcome(refusal), refusal.detail, refusal.code)
        if self.arm:
            try:
                report = replace(report, grip=self.hands.snapshot().arms[self.arm].grip, arm=self.arm)
            except Refusal:
                report = replace(report, arm=self.arm)
        notes = [
            f"`{name}` was clamped to {it.applied:.3g} by {it.limit}." for name, it in self._clamped.items()
        ]
        return replace(report, detail=" ".join([report.detail, *notes]), clamped=self._clamped or None)

    async def do(self, skill: str, **arguments: Any) -> Report:
        """Raises Refusal unless it is reached."""
        report = await self.hands.step(skill, arguments)
        assert isinstance(report, Report)
        self._clamped |= report.clamped or {}
        if report.outcome != "reached":
            raise StepFailed(skill, report)
        return report

    def floor(self) -> Floor:
        return self.room.floor(self.grant, self.hands.snapshot())

    async def drive(self, x: float, y: float, heading: float | None) -> None:
        for left in reversed(range(ATTEMPTS)):
            try:
                for leg in await self.room.think(partial(self.floor().route, x, y, heading)):
                    await self.do("move_base", **leg._asdict(), speed=self._speed)
                return
            except StepFailed as failure:
                if not left or failure.code not in _REROUTING:
                    raise

    async def park(self, choose: Callable[[Floor], Place | None]) -> bool:
        """Drive to the place that `choose` gives, if it gives one."""
        floor = self.floor()
        if place := await self.room.think(lambda: choose(floor)):
            await self.drive(*place)
        return place is not None


def _outcome(refusal: Refusal) -> Outcome:
    if isinstance(refusal, StepFailed) and refusal.outcome != "denied":
        return refusal.outcome
    return "killed" if isinstance(refusal, Ended) or refusal.code.startswith(KILLING) else "stalled"
