"""A whole simulated robot that moves only when told to: servos, buses and a plant, in lockstep."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from sim.bare import BarePlant
from sim.errors import SimError
from sim.faults import Faults, Injector, number, vector
from sim.found import Found, or_default
from sim.layouts import Joint
from sim.plant import Box, Plant, Ranges
from sim.scene import Scene
from sim.servo import registers as reg
from sim.servo.bus import Bus
from sim.servo.motor import MOTORS
from sim.servo.sts3215 import Servo, Variation
from sim.servo.wire_log import WireLog, decode
from sim.workshop import Workshop

if TYPE_CHECKING:
    from sim.world.physics import World

__all__ = ["Box", "Found", "Rig", "SimError", "Variation"]

LEROBOT_REPLY_DELAY = 250
_T = TypeVar("_T")


class Rig:
    def __init__(
        self,
        robot: str = "xlerobot",
        physics: bool = True,
        seed: int = 0,
        variation: Variation | None = None,
        start_pose: Sequence[float] = (1.0, 1.0, 0.0),
        start_joints_deg: Mapping[str, float] | None = None,
        boxes: Sequence[Box] = (),
        floor_friction: float = 1.0,
        scene: Scene | None = None,
        found: Found | None = None,
    ) -> None:
        """`seed` decides noise, batches and faults; `found` the stops, calibration and pose at rest."""
        self.layout = layout = or_default(found).layout(robot)
        variation = variation or Variation()
        _choose("variant", variation.variant, MOTORS)
        for scale in ("mass", "friction", "heating"):
            number(scale, getattr(variation, scale), 0.01, 100)
        x, y, heading = vector("start_pose", start_pose, 100)
        self.time_s = 0.0
        self._joints = {joint.name: joint for joint in layout.joints}
        angles_deg = {joint.name: joint.rest_deg for joint in layout.joints}
        for motor, angle in (start_joints_deg or {}).items():
            angles_deg[self.joint(motor).name] = number(motor, angle, -360, 360)
        if not isinstance(variation.variants, Mapping):
            raise SimError(f"variants is {variation.variants!r}; give a variant for each motor's name")
        for motor, variant in variation.variants.items():
            self.joint(motor)
            _choose("variant", variant, MOTORS)
        if variation.acceleration_cap is not None:
            number("acceleration_cap", variation.acceleration_cap, 1, 254)
        self.servos = {
            j.name: _calibrated_servo(j, variation, angles_deg[j.name], seed) for j in layout.joints
        }
        self.log = WireLog()
        self.buses = {
            bus: Bus(
                bus, [self.servos[j.name] for j in layout.joints if j.bus == bus], seed, self.log, self._now
            )
            for bus in layout.buses
        }
        shafts = {name: servo.shaft for name, servo in self.servos.items()}
        self.plant: Plant
        self._world: World | None = None
        if physics:
            for box in boxes:
                _check_ranges(box.name, box.box_m)
            grip = number("floor_friction", floor_friction, 0.001, 5) * variation.friction
            self.plant = self._world = _world_class()(
                layout, shafts, variation, (x, y, heading), boxes, grip, scene or Scene()
            )
        elif scene:
            raise SimError("a scene needs physics")
        elif boxes:
            raise SimError("boxes need physics; without it, inject hard_stop or block")
        else:
            self.plant = BarePlant(layout, shafts, variation, (x, y, heading))
        self.injector = Injector(Faults(self))
        self.injector.kinds |= Workshop(self).kinds()

    def _now(self) -> float:
        return self.time_s

    @property
    def world(self) -> World:
        if self._world is None:
            raise SimError("that needs the MuJoCo world, and this simulator was started without physics")
        return self._world

    def servo(self, motor: str) -> Servo:
        return _choose("motor", motor, self.servos)

    def joint(self, motor: str) -> Joint:
        return _choose("motor", motor, self._joints)

    def bus(self, name: str) -> Bus:
        return _choose("bus", name, self.buses)

    def calibration(self) -> dict[str, dict[str, int]]:
        """What LeRobot's calibration file for this robot holds."""
        return self.layout.calibration()

    def step(self, dt_s: float) -> None:
        """Let time pass with the buses silent."""
        self.advance(number("dt_s", dt_s, 0, 1e6))
        for bus in self.buses.values():
            bus.idle(dt_s)

    def advance(self, dt_s: float) -> None:
        """Move the servos and the plant alone, for a caller that keeps the buses' time itself."""
        slices = math.ceil(dt_s / self.plant.max_slice_s - 1e-6)
        for _ in range(slices):
            slice_s = dt_s / slices
            for servo in self.servos.values():
                servo.advance(slice_s)
            self.plant.step(slice_s)
        self.time_s += dt_s

    def inject(self, kind: str, **args: Any) -> None:
        """Start a fault; `sim.faults.Faults` has one method for each kind."""
        self.injector.inject(kind, args)

    def clear(self, kind: str | None = None, **args: Any) -> None:
        """End the faults of this kind that were injected with these arguments; with neither, end all."""
        self.injector.clear(kind, args)

    def truth(self) -> dict[str, Any]:
        """What is really so, as plain JSON values."""
        shafts = [(joint, self.servos[joint.name].shaft) for joint in self.layout.joints]
        return {
            "time_s": self.time_s,
            **self.plant.truth(),
            "wheels_mps": {
                j.name: s.speed_rad_s * j.forward * self.layout.wheel_radius_m
                for j, s in shafts
                if j.is_wheel
            },
            "joints_deg": {j.name: math.degrees(s.angle_rad) for j, s in shafts if not j.is_wheel},
            "joints_dps": {j.name: math.degrees(s.speed_rad_s) for j, s in shafts if not j.is_wheel},
            "servos": {name: _servo_truth(servo) for name, servo in self.servos.items()},
        }

    def penetration_m(self, box_m: Ranges, frame: str = "floor", parts: Sequence[str] | None = None) -> float:
        """How deep the robot is in a box: 0 if clear. `parts` narrows it to some arms, or to "base"."""
        _check_ranges("box_m", box_m)
        return self.world.penetration_m(box_m, frame, parts)

    def peak_contact_n(self) -> dict[str, float]:
        """The hardest each arm and the base have pressed on the room since the last call."""
        return self.world.peak_contact_n()

    def wire_log(self, since_s: float = 0.0) -> list[dict[str, Any]]:
        return [decode(row) for row in self.log.rows(self.log.first_since(since_s)) if row[1] >= since_s]


def _choose(what: str, name: str, choices: Mapping[str, _T]) -> _T:
    if not isinstance(name, str) or name not in choices:
        raise SimError(f"there is no {what} {name!r}; choose from {', '.join(choices)}")
    return choices[name]


def _check_ranges(name: str, box_m: Ranges) -> None:
    try:
        good = len(box_m) == 3 and all(-1e3 <= low < high <= 1e3 for low, high in box_m)
    except (TypeError, ValueError):
        good = False
    if not good:
        raise SimError(f"{name} is {box_m!r}; give three [low, high] ranges in metres")


def _world_class() -> type[World]:
    try:
        from sim.world.physics import World
    except ImportError as error:
        raise SimError(f"physics needs MuJoCo ({error}); install it with: pip install '.[sim]'") from None
    return World


def _calibrated_servo(joint: Joint, variation: Variation, angle_deg: float, seed: int) -> Servo:
    calibration = joint.calibration()
    saved = {
        reg.ID: joint.id,
        reg.REPLY_DELAY: LEROBOT_REPLY_DELAY,
        reg.OFFSET: calibration["homing_offset"],
        reg.MIN_POSITION: calibration["range_min"],
        reg.MAX_POSITION: calibration["range_max"],
    }
    if joint.bus == "right" and variation.acceleration_cap is None:
        saved[reg.ACCELERATION_CAP] = reg.LEROBOT_CAP  # XLeRobot's driver raises it on its second bus alone
    angle_rad = math.radians(angle_deg)
    return Servo(joint.name, saved, variation, joint.ticks(0.0), joint.ticks_per_rad, angle_rad, seed)


def _servo_truth(servo: Servo) -> dict[str, Any]:
    drive, table = servo.drive, servo.table
    return {
        "torque_on": table[reg.TORQUE] == reg.TORQUE_ON,
        "mode": table[reg.MODE],
        "position": round(drive.position),
        "zero_tick": drive.zero_ticks % reg.TICKS_PER_TURN,
        "goal": round(drive.goal),
        "goal_speed": drive.goal_speed,
        "torque_limit": table[reg.TORQUE_LIMIT] | table[reg.TORQUE_LIMIT + 1] << 8,
        "duty": drive.duty,
        "temperature_c": drive.temperature_c,
        "status": servo.status,
        "restarts": servo.restarts,
        "eeprom_writes": servo.eeprom_writes,
    }
