"""What a skill's handler is given. Its effect decides which, so mypy rejects a reader that moves."""

from collections.abc import Callable

from firmware_limits.latch import Cause
from robotd.authority.identity import Caller
from robotd.control.messages import Snapshot
from robotd.errors import Refusal
from robotd.planning import Plan
from robotd.skills.mover import Activity, Mover, Planning
from robotd.skills.ports import NO_CONTROL
from robotd.skills.replies import Report


class Senses:
    """Reads the robot. It holds nothing that can move it."""

    def __init__(self, caller: Caller, fresh: Callable[[], Snapshot | None]) -> None:
        self.caller = caller
        self._fresh = fresh

    def snapshot(self) -> Snapshot:
        """Raises Refusal rather than pass the past off as the present."""
        snapshot = self._fresh()
        if snapshot is None:
            raise Refusal(NO_CONTROL.code, NO_CONTROL.detail)
        return snapshot


class Brakes:
    """Ends the caller's own motions, and can start none."""

    def __init__(self, caller: Caller, mover: Mover) -> None:
        self._caller = caller
        self._mover = mover

    async def end_motions(self, cause: Cause) -> Report:
        return await self._mover.end_all(self._caller.id, cause)


class Hands(Senses):
    """Moves the robot, inside the caller's grant."""

    def __init__(self, activity: Activity, mover: Mover, fresh: Callable[[], Snapshot | None]) -> None:
        super().__init__(activity.call.caller, fresh)
        self._activity = activity
        self._mover = mover

    async def move(self, planning: Planning, *, inline: bool = False) -> Report:
        """Plan a motion, run it, and report how it ended. Raises Refusal if it never starts.

        `planning` runs on the planner's thread, perhaps more than once; `inline` is for a trivial one.
        """
        return await self._mover.move(self._activity, planning, inline)


def unasked(plan: Plan, amount: str) -> Plan:
    """An amount that the caller left out keeps to its limits too, but nothing of theirs was clamped."""
    clamped = {name: clamp for name, clamp in plan.clamped.items() if name != amount}
    return Plan(plan.motion, clamped, plan.expected_s, plan.timeout_s)
