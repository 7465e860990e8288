"""The speed and effort that the floors allow each wheel, in its own units. Slowing is never refused."""

import math
from collections.abc import Sequence

from firmware_limits.floors import MAX_WHEEL_LEAD_TICKS_PER_S, STRIKES, Floors, derating
from firmware_limits.gate import SPEED_STEP, Axis, Command, clamp, running_duty, send
from firmware_limits.latch import Latch
from firmware_limits.motor import FULL_DUTY, Wheelbase


class WheelGate:
    def __init__(self, floors: Floors, rate_hz: int, wheelbase: Wheelbase) -> None:
        self._floors = floors
        self._rate_hz = rate_hz
        self._wheelbase = wheelbase

    def drive(
        self, latch: Latch, axes: Sequence[Axis], speeds: Sequence[float], force_n: float
    ) -> list[Command | None]:
        """Wheel speeds, scaled down together so that the base keeps its course.

        Each is then rounded toward zero, so the base's speed and turn are right to one `SPEED_STEP`.
        """
        if latch.state != "enabled" or not all(map(math.isfinite, speeds)) or not all(a.live for a in axes):
            return [self._wheel(axis, 0, force_n) if axis.live else None for axis in axes]
        wheels = list(zip(axes, speeds, strict=True))
        share = self._speed_share(speeds)
        rise = self._rim_ticks(self._floors.max_base_accel_mps2) / self._rate_hz
        for axis, speed in wheels:
            if speed:
                way = math.copysign(1, speed)
                carried = max(0, (axis.goal_speed + axis.rounded_off) * way)
                if axis.behind_for >= STRIKES:
                    carried = min(carried, max(0, axis.speed * way) + MAX_WHEEL_LEAD_TICKS_PER_S)
                share = min(share, (carried + rise) / abs(speed))
        return [self._wheel(axis, speed * share, force_n) for axis, speed in wheels]

    def brake(self, axis: Axis, most_effort: float = math.inf) -> Command:
        """Zero for a servo that is known to stop at that. Allowed in any state, even unread."""
        axis.rounded_off = 0.0
        return send(
            axis, axis.position, 0, min(most_effort, self._effort(axis, 0, self._floors.max_base_force_n))
        )

    def _wheel(self, axis: Axis, speed: float, force_n: float) -> Command:
        """Effort follows the measured speed, so a wheel that is held back loses its push at once.

        The goal is ignored in wheel mode; should the servo have just restarted in position mode,
        it keeps the wheel where it is.
        """
        stepped = int(speed / SPEED_STEP) * SPEED_STEP
        axis.rounded_off = speed - stepped
        return send(axis, axis.position, stepped, self._effort(axis, speed, force_n))

    def _effort(self, axis: Axis, speed: float, force_n: float) -> float:
        force_n = clamp(force_n, 0, self._floors.max_base_force_n)
        torque_nm = force_n / len(self._wheelbase.twist_per_wheel) * self._wheelbase.radius_m
        most = self._floors.max_effort_pct * 10 * axis.variant.duty_share
        effort = min(axis.variant.duty_for_torque(torque_nm, axis.voltage_v), most)
        return min(effort * derating(self._floors, axis.temperature_c) + running_duty(axis, speed), FULL_DUTY)

    def effort_limit(self, axis: Axis) -> float:
        return self._effort(axis, axis.goal_speed, self._floors.max_base_force_n)

    def _speed_share(self, speeds: Sequence[float]) -> float:
        vx = vy = omega = 0.0
        for speed, (forward, sideways, turning) in zip(speeds, self._wheelbase.twist_per_wheel, strict=True):
            vx, vy, omega = vx + speed * forward, vy + speed * sideways, omega + speed * turning
        top_mps = self._floors.max_base_speed_mps
        return 1 / max(
            1,
            math.hypot(vx, vy) / top_mps,
            abs(omega) / self._floors.max_base_turn_radps,
            max(map(abs, speeds)) / self._rim_ticks(top_mps),
        )

    def _rim_ticks(self, metres: float) -> float:
        return metres / self._wheelbase.radius_m * 4096 / math.tau
