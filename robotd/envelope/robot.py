"""The unchanging facts about one robot that the tick and the planner both work from."""

import math
from collections.abc import Sequence

from firmware_limits.floors import TICKS_PER_DEGREE, gentle
from firmware_limits.jaws import gearing
from firmware_limits.latch import Cause
from firmware_limits.motor import Wheelbase
from firmware_limits.steps import Steps
from robotd.body.calibration import MAX_TICK, Scale, scale_for
from robotd.body.description import Motor
from robotd.body.doubt import ArmDoubt
from robotd.body.kinematics import JOINT_LIMITS_RAD
from robotd.body.touching import may_touch
from robotd.body.wheels import Drive
from robotd.body.zeros import MOST_DOUBT_DEG, arm_step, faults, zeros_of
from robotd.common.errors import Refusal
from robotd.envelope.settings import Settings


class Robot:
    def __init__(self, config: Settings) -> None:
        self.config = config
        self.body = body = config.description
        self.floors = floors = config.floors
        self.period_s = 1 / config.rate_hz
        self.motors = {motor.name: motor for motor in body.motors}
        self.bus_motors: dict[str, list[Motor]] = {
            bus: sorted((motor for motor in body.motors if motor.bus == bus), key=lambda motor: motor.id)
            for bus in body.buses
        }
        self.wheels = body.base.motors if body.base else ()
        self.zeros = zeros_of(body, config.calibration, config.zeros)
        zero_ticks = {name: zero.tick for name, zero in self.zeros.items()}
        self.scales: dict[str, Scale] = {
            motor.name: scale_for(motor, config.calibration[motor.name], zero_ticks.get(motor.name))
            for motor in body.motors
            if motor.role != "wheel"
        }
        self.arm_scales = {name: [self.scales[m] for m in arm.motors[:5]] for name, arm in body.arms.items()}
        self.offsets_rad = {
            f"{name}_arm": tuple(scale.offset_rad for scale in scales)
            for name, scales in self.arm_scales.items()
        }
        if body.head:
            self.offsets_rad["head"] = tuple(self.scales[motor].offset_rad for motor in body.head.motors)
        self.doubts = {
            name: ArmDoubt.of(
                [self.zeros[m] for m in arm.motors[:5]], gearing(self._travel(arm.motors[5])) > 1
            )
            for name, arm in body.arms.items()
        }
        self.touches = {  # the arms whose fingers may touch a table
            name
            for name, arm in body.arms.items()
            if may_touch(self.doubts[name], config.zeros.keys() >= set(arm.motors[1:5]))
        }
        self.denied: dict[str, Cause] = {}  # by limb
        for fault in faults(body, config.calibration, config.zeros):
            self.denied.setdefault(fault.limb, Cause(fault.code, fault.detail))
        self.gripper_arms = {arm.motors[5]: name for name, arm in body.arms.items()}
        self.allowed_ticks = {name: (scale.min_tick, scale.max_tick) for name, scale in self.scales.items()}
        for arm in body.arms.values():
            for name, limits in zip(arm.motors[:5], JOINT_LIMITS_RAD, strict=False):
                # Real stops lie beyond the drawings', which count only for a joint that was not swept.
                self._narrow(name, limits if self._travel(name) == (0, MAX_TICK) else (-math.tau, math.tau))
        if body.head:
            self._narrow(body.head.motors[0], body.head.pan_limits_rad)
            self._narrow(body.head.motors[1], body.head.tilt_limits_rad)

        self.arm_ranges = {
            name: list(map(self.limits_rad, arm.motors[:5])) for name, arm in body.arms.items()
        }

        self.drive = Drive(body.base, body.motors) if body.base else None
        self.wheelbase = None
        if body.base and self.drive:
            units = [[float(i == j) for j in self.wheels] for i in self.wheels]
            self.wheelbase = Wheelbase(body.base.wheel_radius_m, tuple(map(self.drive.to_twist, units)))
        self.steps = {brisk: Steps(floors, config.rate_hz, brisk) for brisk in (False, True)}

        # Motions are planned well inside the floors, which leaves room for the sag correction on top.
        usual = gentle(floors)
        self.joint_speed_radps = math.radians(usual.max_joint_speed_dps) / 2
        self.ramp_s = max(0.35, 2 * usual.max_joint_speed_dps / usual.max_joint_accel_dps2)

    def require_trusted(self, limb: str) -> None:
        """Raises Refusal for a limb whose calibration does not say where it is."""
        if cause := self.denied.get(limb):
            raise Refusal(cause.code, f"The {limb.replace('_', ' ')} may not move. {cause.detail}")

    def require_roll(self, arm: str, needed_for: str) -> None:
        """Raises Refusal unless it is known which way the wrist is turned."""
        if not self.doubts[arm].roll_known:
            raise Refusal(
                "calibration.roll",
                f"The zero of {self.body.arms[arm].motors[4]} is wherever the wrist was held in calibration, "
                f"and {needed_for} needs the true one. Nothing moved. {arm_step(self.body, arm)}",
            )

    def is_led(self, motor: str) -> bool:
        return motor in self.wheels and self.config.wheel_control == "lead"

    def ranges(self, motor: str) -> tuple[tuple[int, int], tuple[int, int]]:
        """In ticks: its calibrated travel, and what is allowed of that. A wheel has the whole turn."""
        scale = self.scales.get(motor)
        return ((scale.min_tick, scale.max_tick), self.allowed_ticks[motor]) if scale else ((0, 4095),) * 2

    def limits_rad(self, motor: str) -> tuple[float, float]:
        low, high = sorted(map(self.scales[motor].to_rad, self.allowed_ticks[motor]))
        return low, high

    def is_past_range(self, arm: str, q: Sequence[float]) -> bool:
        """By more than a joint that rests on its stop may be."""
        for angle, (low, high) in zip(q, self.arm_ranges[arm], strict=False):
            if not low - 0.03 <= angle <= high + 0.03:
                return True
        return False

    def _travel(self, motor: str) -> tuple[int, int]:
        return self.scales[motor].min_tick, self.scales[motor].max_tick

    def _narrow(self, name: str, limits_rad: tuple[float, float]) -> None:
        """A joint may go where it was swept, within these limits, less the owner's margin."""
        scale = self.scales[name]
        low, high = sorted(map(scale.to_tick, limits_rad))
        if self.zeros[name].doubt_deg > MOST_DOUBT_DEG and self.motors[name].role == "head":
            low, high = scale.min_tick, scale.max_tick  # its drawings cannot be laid over its ticks
        low, high = (max(scale.min_tick, min(scale.max_tick, tick)) for tick in (low, high))
        margin = min(round(self.floors.min_joint_margin_deg * TICKS_PER_DEGREE), (high - low) // 2)
        self.allowed_ticks[name] = (low + margin, high - margin)
