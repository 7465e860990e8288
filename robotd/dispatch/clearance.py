"""Whether a motion may cross the floor. Every motion passes here, whichever skill or stream it is from."""

import asyncio
import math
from typing import Protocol

from robotd.common.errors import Refusal
from robotd.dispatch.ledger import Call
from robotd.envelope.messages import DriveTo, DriveVelocity, Result, Snapshot, Start
from robotd.envelope.route import CREEP_MPS, CREEP_RADPS
from robotd.motion.plan import Plan

_Cells = frozenset[tuple[int, int]]

_CREEPING = (
    f"With no claim the operator may still creep, by set_base_velocity at up to {CREEP_MPS:g} m/s and "
    f"{CREEP_RADPS:g} rad/s."
)


class DriveGuard(Protocol):
    """The claims of a robot that has an arbiter."""

    def clear(self, motion: DriveTo | DriveVelocity, now: Snapshot) -> tuple[float, _Cells]: ...

    def follow(self, start: Start, cells: _Cells, answer: asyncio.Future[Result]) -> None: ...


def no_arbiter() -> Refusal:
    return Refusal(
        "fleet.unconfigured",
        "This needs a claim on the floor, and the robot has no arbiter to claim it from. Nothing moved. "
        "The owner can name one under [fleet] in the config; if one is named, the log has the fault.",
    )


class Clearance:
    """One motion's. For any but a drive that needs a claim, it changes nothing."""

    def __init__(self, guard: DriveGuard | None, call: Call, plan: Plan) -> None:
        self._guard, self._call, self._plan = guard, call, plan
        self._brake_s, self._cut_short = math.inf, False
        self._cells: _Cells = frozenset()

    def clear(self, now: Snapshot) -> None:
        """Raises Refusal."""
        call, motion, base = self._call, self._plan.motion, self._call.caller.grant.base
        if not isinstance(motion, DriveTo | DriveVelocity):
            return
        if isinstance(motion, DriveVelocity) and not (motion.vx or motion.vy or motion.omega):
            return  # stopping always works
        if not (call.claimed or (base and base.require_claims)):
            return
        # The way out for a robot that can get no claim: it is lost, hemmed in, or its arbiter is down.
        if call.caller.operator and call.skill == "set_base_velocity" and _creeps(motion):
            return
        try:
            if self._guard is None:
                raise no_arbiter()
            self._brake_s, self._cells = self._guard.clear(motion, now)
        except Refusal as refusal:
            if call.caller.operator:
                raise Refusal(refusal.code, f"{refusal.detail} {_CREEPING}") from None
            raise

    def deadline_s(self, now_s: float) -> float:
        """Control keeps it, so the robot halts in time whatever becomes of the gateway or the arbiter."""
        planned_s = now_s + self._plan.timeout_s
        self._cut_short = self._brake_s < planned_s
        return min(planned_s, self._brake_s)

    def begun(self, start: Start, answer: asyncio.Future[Result]) -> None:
        if self._guard and self._cells:
            self._guard.follow(start, self._cells, answer)

    def explain(self, result: Result) -> Result:
        """Control knows one deadline, and takes it for the plan's."""
        if not (self._cut_short and result.code == "motion.deadline"):
            return result
        detail = "The base was braked, since its claim on the floor is about to end. Claim again to go on."
        return Result(result.id, "killed", detail, "claim.lapsed")


def _creeps(motion: DriveTo | DriveVelocity) -> bool:
    """A velocity that was clamped to a creep may be over it by a rounding."""
    if not isinstance(motion, DriveVelocity):
        return False
    return max(math.hypot(motion.vx, motion.vy) / CREEP_MPS, abs(motion.omega) / CREEP_RADPS) <= 1 + 1e-9
