"""Proving that this robot's firmware does all that `wheel_control = "lead"` counts on."""

import time

from firmware_limits import lead, registers
from firmware_limits.floors import AT_REST_S
from firmware_limits.gate import Axis, Command
from firmware_limits.profile import LEAD_MULTIPLIER, profile
from firmware_limits.registers import Feedback
from robotd.body.description import Motor
from robotd.bus import packets
from robotd.setup.diagnosis import label
from robotd.setup.jog import RATE_HZ, WHEEL_FORCE_N, Jog
from robotd.setup.owner import uninterrupted

_SPEED = 750  # tick/s, if the floors allow that much
_PAST_TICKS = 300  # how far beyond the encoder's seam each run goes
_WRONG_WAY_TICKS = 60
_STUCK_S = 2.0


class _Unproven(Exception):
    """Its text follows the wheel's name."""


def prove_lead(jog: Jog) -> str | None:
    """The wheels must be off the ground. Returns what went against the design, or None if nothing did.

    Each wheel turns slowly by up to a turn, and is left limp with the settings that it had.
    """
    for wheel in jog.wheels:
        chain = jog.chains[wheel.bus]
        found = chain.table(wheel.id).data
        try:
            jog.release(wheel)
            jog.prepare(wheel, led=True)
            _Trial(jog, wheel).run()
        except _Unproven as error:
            return f"{label(wheel)} {error}."
        finally:
            with uninterrupted():
                jog.release(wheel)
                changed = profile(jog.config.floors, None, 0, led=True)
                chain.write(
                    wheel.id, {it.address: found[it.address : it.address + it.size] for it in changed}
                )
    return None


class _Trial:
    def __init__(self, jog: Jog, wheel: Motor) -> None:
        assert jog.robot.wheelbase is not None
        self._jog, self._wheel, self._axis = jog, wheel, jog.axes[wheel]
        self._most = lead.most_ticks(jog.robot.wheelbase.radius_m)
        self._goal = self._ticks = 0  # the last goal, and the wheel's position with its turns

    def run(self) -> None:
        self._take_torque()
        self._reset_turns()
        self._lead_to(-_PAST_TICKS)
        self._abandon()
        self._reset_turns()  # were this to miss the turn just counted, the next goal would be a turn too far
        self._lead_to(4096 + _PAST_TICKS)
        self._abandon()
        self._lead_to(self._ticks + _PAST_TICKS)
        self._brake()

    def _look(self) -> Feedback:
        seen = self._jog.look(self._wheel)
        self._ticks += lead.apart(seen.position, self._ticks)
        return seen

    def _send(self, command: Command) -> None:
        self._goal = command.goal
        self._jog.send(self._wheel, command)

    def _take_torque(self) -> None:
        self._ticks = self._jog.look(self._wheel).position
        self._send(self._jog.wheel_gate.brake(self._axis)._replace(goal=lead.goal_at(self._ticks)))
        self._jog.chains[self._wheel.bus].write(self._wheel.id, {registers.TORQUE: b"\1"})

    def _reset_turns(self) -> None:
        for _ in range(3):  # a packet can be lost
            self._jog.chains[self._wheel.bus].tell(self._wheel.id, packets.RESET_TURNS)
            if not self._look().torque:
                self._take_torque()
                return
        raise _Unproven("did not reset its count of turns when told to")

    def _lead_to(self, ticks: int) -> None:
        """It is left turning."""
        jog, way = self._jog, 1 if ticks > self._ticks else -1
        # The other wheels are sent nothing, so they stand in as ready and still.
        axes = [self._axis if each == self._wheel else Axis(live=True) for each in jog.wheels]
        speeds = [way * _SPEED * (each == self._wheel) for each in jog.wheels]
        furthest, gained_s = self._ticks * way, time.monotonic()
        while True:
            seen = self._look()
            if self._ticks * way > furthest:
                furthest, gained_s = self._ticks * way, time.monotonic()
            if self._ticks * way < furthest - _WRONG_WAY_TICKS:
                raise _Unproven("turned away from a goal just ahead of it")
            command = jog.wheel_gate.drive(jog.latch, axes, speeds, WHEEL_FORCE_N)[
                jog.wheels.index(self._wheel)
            ]
            if command is None or time.monotonic() - gained_s > _STUCK_S:
                raise _Unproven("did not keep up with a goal just ahead of it, or is not free to turn")
            self._send(lead.ahead(self._goal, seen, command.speed, command.effort, self._most))
            if furthest >= ticks * way:
                return
            time.sleep(1 / RATE_HZ)

    def _rest(self) -> Feedback:
        """The reading once it has had its time to stop."""
        start, until_s = self._ticks, time.monotonic() + AT_REST_S
        while True:
            time.sleep(1 / RATE_HZ)
            seen, late = self._look(), time.monotonic() > until_s
            if abs(self._ticks - start) > self._most or (late and abs(seen.speed) > 50):
                raise _Unproven("did not stop by itself")
            if late:
                self._jog.wheel_gate.brake(self._axis)  # so that the next run gathers speed from rest
                return seen

    def _short_of_goal(self, seen: Feedback) -> int:
        return abs(lead.apart(self._goal * LEAD_MULTIPLIER, seen.target))

    def _abandon(self) -> None:
        """As a dead computer would."""
        if self._short_of_goal(self._rest()) > 1:
            raise _Unproven("did not show its target on its goal, in register 67")

    def _brake(self) -> None:
        """As the guardian would, with the goal left where it is."""
        self._send(Command(lead.goal_at(self._ticks + self._most / 2), 0, self._axis.effort))
        if self._short_of_goal(self._rest()) < LEAD_MULTIPLIER:
            raise _Unproven("went on to its goal at speed 0, which should be a stop")
